//! Asks the HDF5 library where a link or a virtual dataset points.
//!
//! The `hdf5` crate cannot read a link's target, and fails on the mappings that h5py writes.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};
use std::ptr::{null, null_mut};

use anyhow::Result;
use hdf5::plist::DatasetCreate;
use hdf5::{Dataset, Dataspace, File, LinkType, h5check};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5l::H5Lget_val;
use hdf5_sys::h5p::{
    H5P_DEFAULT, H5Pget_virtual_count, H5Pget_virtual_dsetname, H5Pget_virtual_filename,
    H5Pget_virtual_vspace,
};
use hdf5_sys::h5s::{H5S_seloper_t, H5Sselect_hyperslab};

use super::Block;

/// This has room for two paths of the longest kind.
const MAX_LINK_BYTES: usize = 8192;

/// An object in another file, by the names that are stored for them.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Reference {
    pub file: String,
    pub object: String,
}

/// Returns where `name` points, if it is an external link.
pub(super) fn external_link(file: &File, name: &str) -> Option<Reference> {
    if file.link_info(name).ok()?.link_type != LinkType::External {
        return None;
    }
    let name = CString::new(name).ok()?;
    let mut value = vec![0_u8; MAX_LINK_BYTES];
    // SAFETY: the name ends in a zero, and HDF5 writes no more than the length that it is given.
    let status = hdf5::sync::sync(|| unsafe {
        let buffer = value.as_mut_ptr().cast();
        H5Lget_val(file.id(), name.as_ptr(), buffer, value.len(), H5P_DEFAULT)
    });
    h5check(status).ok()?;

    // A byte of flags comes before the two names, each of which ends in a zero.
    let mut names = value[1..].split(|&byte| byte == 0);
    Some(Reference {
        file: String::from_utf8_lossy(names.next()?).into_owned(),
        object: String::from_utf8_lossy(names.next()?).into_owned(),
    })
}

/// A dataset that supplies some of a virtual one's values.
pub(super) struct Source {
    pub reference: Reference,
    /// How many values it supplies in the block that was asked about.
    pub values: usize,
}

/// Lists the sources of a `block` of a virtual dataset.
pub(super) fn virtual_sources(dataset: &Dataset, block: &Block) -> Result<Vec<Source>> {
    let layout = dataset.dcpl()?;
    hdf5::sync::sync(|| {
        let mut count = 0;
        // SAFETY: HDF5 writes one number.
        h5check(unsafe { H5Pget_virtual_count(layout.id(), &raw mut count) })?;

        let mut sources = Vec::new();
        for index in 0..count {
            let values = values_within(&layout, index, block)?;
            if values > 0 {
                let reference = Reference {
                    file: name_in_mapping(&layout, index, H5Pget_virtual_filename)?,
                    object: name_in_mapping(&layout, index, H5Pget_virtual_dsetname)?,
                };
                sources.push(Source { reference, values });
            }
        }
        Ok(sources)
    })
}

/// Counts the values of `block` that one mapping supplies.
fn values_within(layout: &DatasetCreate, index: usize, block: &Block) -> Result<usize> {
    // SAFETY: the identifier is new, so nothing else closes it.
    let mapped: Dataspace =
        unsafe { hdf5::from_id(h5check(H5Pget_virtual_vspace(layout.id(), index))?)? };

    let start: Vec<u64> = block.0.iter().map(|range| range.start as u64).collect();
    let sides: Vec<u64> = block.0.iter().map(|range| range.len() as u64).collect();
    anyhow::ensure!(mapped.ndim() == sides.len(), "its mappings are damaged");
    let intersect = H5S_seloper_t::H5S_SELECT_AND;
    // SAFETY: both lists have a value for each axis, and HDF5 takes the null ones to be ones.
    h5check(unsafe {
        let start = start.as_ptr();
        let sides = sides.as_ptr();
        H5Sselect_hyperslab(mapped.id(), intersect, start, null(), sides, null())
    })?;
    Ok(mapped.selection_size())
}

type NameGetter = unsafe extern "C" fn(hid_t, usize, *mut c_char, usize) -> isize;

fn name_in_mapping(layout: &DatasetCreate, index: usize, get: NameGetter) -> Result<String> {
    // SAFETY: with no buffer, HDF5 only returns the name's length.
    let length = h5check(unsafe { get(layout.id(), index, null_mut(), 0) })?;
    let mut name = vec![0_u8; length as usize + 1];
    // SAFETY: HDF5 writes no more than the length that it is given.
    h5check(unsafe { get(layout.id(), index, name.as_mut_ptr().cast(), name.len()) })?;

    let name = CStr::from_bytes_until_nul(&name)?.to_string_lossy();
    // A mapping stores a percent sign twice, since a single one starts a pattern.
    Ok(name.replace("%%", "%"))
}
