//! What the binary says of itself.

use crate::scratch::Scratch;

fn listed(help: &str) -> Vec<&str> {
    let rows = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    rows.filter_map(|row| row.split_whitespace().next())
        .filter(|name| *name != "help")
        .collect()
}

#[test]
fn every_command_has_an_example_with_known_options_and_a_completion() {
    let scratch = Scratch::new();
    let ([top, survey], script) = (
        ["--help", "survey --help"].map(|command| scratch.ok(command).0),
        scratch.ok("completions bash").0,
    );
    let of_survey = listed(&survey)
        .into_iter()
        .map(|name| format!("survey {name}"));
    let commands = Vec::from_iter(listed(&top).into_iter().map(String::from).chain(of_survey));
    assert!(commands.len() > 15);
    for command in commands {
        let help = scratch.ok(&format!("{command} --help")).0;
        let examples = Vec::from_iter(
            help.lines()
                .filter_map(|line| line.strip_prefix("  cosmoflow ")),
        );
        assert!(
            !examples.is_empty() && examples.iter().all(|example| example.starts_with(&command)),
            "{help}"
        );
        examples
            .iter()
            .for_each(|example| drop(scratch.ok(&format!("{example} --help"))));
        assert!(
            script.contains(&format!(",{})", command.rsplit(' ').next().unwrap())),
            "{command}"
        );
    }
    scratch.write("completions.bash", script);
    let complete = "source completions.bash; COMP_WORDS=(cosmoflow export --to mu); COMP_CWORD=3; \
                    _cosmoflow cosmoflow mu --to; echo ${COMPREPLY[@]}";
    let mut bash = std::process::Command::new("bash");
    bash.args(["-c", complete]).current_dir(scratch.path(""));
    assert_eq!(scratch.succeeds(bash).0.trim(), "music");
}

#[test]
fn doctor_tells_the_device_the_limits_and_what_cuda_lacks() {
    let report = Scratch::new().ok("doctor --threads 3 --memory-gb 0.5").0;
    let row = |name: &str| report.lines().find(|line| line.starts_with(name)).unwrap();
    assert!(
        row("CPU").contains("3 threads") && row("Memory").contains("0.5 GB"),
        "{report}"
    );
    assert_eq!(
        row("MPI").contains("--features mpi"),
        !cfg!(feature = "mpi")
    );
    assert!(
        row("CUDA").contains(if cfg!(feature = "cuda") {
            "missing"
        } else {
            "--features cuda"
        }),
        "{report}"
    );
}
