//! How a run's steps are computed. Each way rounds differently, so a run that changes it ends with other weights.

use serde::{Deserialize, Serialize};

/// The values of `--engine`, `--kernel` and `--products`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Choices {
    pub engine: String,
    pub kernel: String,
    pub products: String,
}

/// What the user asked for, and the kernel and products that the device then used.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Arithmetic {
    pub asked: Choices,
    pub device: String,
    /// The CPU has no choice of kernels.
    pub kernel: Option<String>,
    pub products: String,
}

impl Arithmetic {
    /// Each of the `new` choices that would compute the steps in another way on `device`.
    pub fn changes(&self, new: &Choices, device: &str) -> Vec<String> {
        let mut flags = vec![
            ("`engine`", &self.asked.engine, &self.asked.engine, &new.engine),
            ("`products`", &self.asked.products, &self.products, &new.products),
        ];
        if let Some(kernel) = self.kernel.as_ref().filter(|_| device == self.device) {
            flags.push(("`kernel`", &self.asked.kernel, kernel, &new.kernel));
        }
        let changed = flags.into_iter().filter(|(_, asked, used, new)| new != asked && new != used);
        let describe = |(flag, asked, used, new): (&str, &String, &String, &String)| {
            let outcome = if asked == used { String::new() } else { format!(", which took {used},") };
            format!("{flag} was {asked}{outcome} and is now {new}")
        };
        changed.map(describe).collect()
    }

    /// What computed the steps, for a sentence.
    pub fn describe(&self) -> String {
        let kernel = self.kernel.as_ref().map_or(String::new(), |kernel| format!(" in the {kernel} kernel"));
        format!("{} products{kernel} on {}", self.products, self.device)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choices(engine: &str, kernel: &str, products: &str) -> Choices {
        Choices { engine: engine.into(), kernel: kernel.into(), products: products.into() }
    }

    fn gpu_run(asked_kernel: &str, kernel: &str, products: &str) -> Arithmetic {
        let asked = choices("fused", asked_kernel, "auto");
        Arithmetic { asked, device: "wgpu".into(), kernel: Some(kernel.into()), products: products.into() }
    }

    #[test]
    fn a_choice_is_a_change_unless_it_names_what_was_used() {
        let run = gpu_run("auto", "general", "f32");
        assert!(run.changes(&choices("fused", "general", "f32"), "wgpu").is_empty());
        assert_eq!(
            run.changes(&choices("burn", "fused", "auto"), "wgpu"),
            ["`engine` was fused and is now burn", "`kernel` was auto, which took general, and is now fused"]
        );
    }

    #[test]
    fn a_run_may_leave_its_kernel_for_the_cpu() {
        let run = gpu_run("fused", "fused", "f16");
        assert!(run.changes(&choices("fused", "auto", "auto"), "cpu").is_empty());
        assert_eq!(run.changes(&choices("fused", "auto", "auto"), "wgpu").len(), 1);
    }
}
