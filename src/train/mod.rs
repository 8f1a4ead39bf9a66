//! The one training loop, for the flow on boxes, the flow on surveys and the pix2pix baseline.

mod metrics;

pub use metrics::EpochMetrics;
