//! x
use crate::{Model, spec::Spec};
/// x
pub const PREFIX: &str = "mixtrain";
/// x
#[derive(Clone,Copy)]
pub enum Form { Whole, Declarations, Source }
impl Form { pub fn name(self) -> &'static str {""} pub fn starts(self, _:&[u8]) -> bool {true} }
pub fn write(_:&Model,_:Form,_:&str)->Result<String,String>{todo!()}
pub fn code_bytes(_:&Spec)->usize{7500}
