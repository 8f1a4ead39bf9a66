//! Published methods that ours is compared with.

pub mod pix2pix;
