//! What a GPU's cap on one buffer refuses. The checks only count bytes, so they need no card.

use cosmoflow::compute::Compute;
use cosmoflow::config::{self, Config};
use cosmoflow::model::footprint::{check_sampling, check_training};
use cosmoflow::runtime::memory::Limit;

/// The largest volume of [`network`] joins 64 channels to 128 on the 32³ cells of its Haar bands.
const LARGEST_VOLUME_BYTES: f64 = (192 * 32 * 32 * 32 * 4) as f64;

fn network() -> Config {
    let settings = [
        "model.width=64",
        "model.multipliers=[1,2]",
        "model.blocks=1",
    ];
    let loaded = config::load("paper/lh64".as_ref(), &settings.map(String::from));
    loaded.unwrap().0
}

fn card(buffer_bytes: f64) -> Compute {
    Compute {
        is_gpu: true,
        memory: Some(Limit::of_gpu(80e9)),
        largest_buffer: Some(Limit::of_gpu_buffer(buffer_bytes)),
        ..Compute::cpu()
    }
}

#[test]
fn a_batch_whose_largest_volume_exceeds_one_buffer_is_refused() {
    let config = network();
    let card = card(8.0 * LARGEST_VOLUME_BYTES);
    check_training(&config, 8, &card).unwrap();
    check_sampling(&config, Some(8), &card).unwrap();

    for (outcome, remedy) in [
        (check_training(&config, 9, &card), "train.micro_batch"),
        (check_sampling(&config, Some(9), &card), "batch size"),
    ] {
        let error = outcome.unwrap_err().to_string();
        assert!(
            error.contains("one buffer") && error.contains(remedy),
            "{error}"
        );
    }
}
