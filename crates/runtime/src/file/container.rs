//! Safetensors files with a named format, a version and a checksum. Models and checkpoints use them.

use std::collections::{BTreeMap, HashMap};

use mixtrain_support::{Error, Result, bail};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

/// The longest JSON header. A checkpoint's takes about 400 bytes for each stream that is trained on. Parsing takes many
/// times its length in memory.
pub const MAX_HEADER_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    /// Its little-endian elements.
    pub bytes: Vec<u8>,
}

/// A file's content.
#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    metadata: BTreeMap<String, String>,
    pub tensors: BTreeMap<String, Stored>,
}

impl Container {
    pub fn new(format: &str, version: u32) -> Self {
        let metadata = [("format".into(), format.into()), ("format_version".into(), version.to_string())].into();
        Self { metadata, tensors: BTreeMap::new() }
    }

    /// Stores a value in the metadata, as JSON.
    pub fn set(&mut self, key: &str, value: &impl Serialize) {
        self.metadata.insert(key.into(), serde_json::to_string(value).expect("metadata is plain data"));
    }

    /// Reads a value that [`Self::set`] stored.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        let text = self.metadata.get(key).ok_or_else(|| Error::damaged(format!("its metadata lacks {key}")))?;
        serde_json::from_str(text).map_err(|error| Error::damaged(format!("{key}: {error}")))
    }

    pub fn version(&self) -> Result<u32> {
        self.get("format_version")
    }

    /// The bytes of a tensor that must have this type and shape.
    pub fn tensor(&self, name: &str, dtype: Dtype, shape: &[usize]) -> Result<&[u8]> {
        match self.tensors.get(name) {
            Some(tensor) if tensor.dtype == dtype && tensor.shape == shape => Ok(&tensor.bytes),
            _ => Err(Error::damaged(format!("it lacks a tensor {name} of type {dtype} and shape {shape:?}"))),
        }
    }

    /// The SHA-256 of each metadata key and value, then each tensor's name and bytes, in order of name.
    pub fn checksum(&self) -> String {
        let mut hash = Sha256::new();
        let metadata = self.metadata.iter().map(|(key, value)| (key, value.as_bytes()));
        for (name, bytes) in metadata.chain(self.tensors.iter().map(|(name, tensor)| (name, &tensor.bytes[..]))) {
            hash.update(name);
            hash.update(bytes);
        }
        hex::encode(hash.finalize())
    }

    /// The file. The same content always gives the same bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let metadata: HashMap<_, _> =
            self.metadata.clone().into_iter().chain([("checksum".into(), self.checksum())]).collect();
        let views = self.tensors.iter().map(|(name, Stored { dtype, shape, bytes })| {
            (name, TensorView::new(*dtype, shape.clone(), bytes).expect("a tensor fills its shape"))
        });
        let mut bytes = safetensors::serialize(views, Some(metadata)).expect("the header is small");
        // The library writes the metadata in a hash map's order.
        let length = u64::from_le_bytes(bytes[..8].try_into().expect("eight bytes")) as usize;
        let mut header: serde_json::Value = serde_json::from_slice(&bytes[8..8 + length]).expect("the header is JSON");
        header.sort_all_objects();
        let sorted = header.to_string();
        bytes[8..8 + sorted.len()].copy_from_slice(sorted.as_bytes());
        bytes
    }

    /// Reads a file of this format, in any version up to `newest`.
    pub fn from_bytes(bytes: &[u8], format: &str, newest: u32) -> Result<Self> {
        if bytes.first_chunk().is_some_and(|&length| u64::from_le_bytes(length) > MAX_HEADER_BYTES) {
            return Err(Error::damaged(format!("its header is over the limit of {} MiB", MAX_HEADER_BYTES >> 20)));
        }
        let header = SafeTensors::read_metadata(bytes).map_err(Error::damaged)?.1;
        let tensors =
            SafeTensors::deserialize(bytes).map_err(Error::damaged)?.tensors().into_iter().map(|(name, view)| {
                (name, Stored { dtype: view.dtype(), shape: view.shape().to_vec(), bytes: view.data().to_vec() })
            });
        let metadata = header.metadata().clone().unwrap_or_default().into_iter().collect();
        let mut file = Self { metadata, tensors: tensors.collect() };
        if file.metadata.get("format").is_none_or(|own| own != format) {
            return Err(Error::damaged(format!("its format is not {format}")));
        }
        let version = file.version()?;
        if version > newest {
            bail!("its format_version {version} is newer than this program's {newest}; upgrade mixtrain");
        }
        if file.metadata.remove("checksum") != Some(file.checksum()) {
            return Err(Error::damaged("its checksum does not match"));
        }
        Ok(file)
    }
}
