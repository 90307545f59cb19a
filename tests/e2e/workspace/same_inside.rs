//! Seeded sequences of git commands and file operations give the same tree, index and commits
//! inside as outside.

use fastrand::Rng;

use super::{BRANCHES, Place, on_both_backends};

const SEEDS: std::ops::Range<u64> = 0..5;
const RUNS: usize = 2;
const STEPS: usize = 25;
const FILES: &[&str] = &[
    ".envrc",
    ".pre-commit-config.yaml",
    ".vscode/settings.json",
    ".vscode/tasks.json",
    ".husky/pre-push",
    ".mcp.json",
    "README.md",
    "other",
    "src/a",
];
const FOLDERS: &[&str] = &[".vscode", ".husky", "src"];
/// `A` and `B` stand for files, `D` and `E` for folders, `R` for a branch and `N` for the step's number.
const COMMANDS: &[&str] = &[
    "git checkout -q R",
    "git checkout -qf R",
    "git checkout -q R -- A",
    "git checkout -qb bN",
    "git add -A && git commit -qm N",
    "git add -A && git commit -qm N",
    "git commit -qam N",
    "git merge -q --no-edit R",
    "git merge -q --no-edit R || git merge --abort",
    "git rebase -q R || git rebase --abort",
    "git cherry-pick R || git cherry-pick --abort",
    "git revert --no-edit HEAD || git revert --abort",
    "git stash -q",
    "git stash -qu",
    "git stash pop -q",
    "git reset -q --hard",
    "git reset -q --hard R",
    "git clean -qfd",
    "git mv A B",
    "git rm -qf A",
    "git config user.name N",
    "git remote add rN https://git.example/N",
    "mkdir -p $(dirname A) && echo agent N > A",
    "mkdir -p $(dirname A) && echo agent N > A",
    "echo agent N >> A",
    "sed -i 1iagent A",
    "rm A",
    "mv A B",
    "cp A B",
    "chmod +x A",
    "ln -sf other A",
    "rm -r D",
    "mv -T D E",
];
/// Empty folders are left out, as git leaves them out.
const STATE: &str = "git status --porcelain --branch; git ls-files -s; git for-each-ref; git stash list --format=%H; git config --local -l | sort; \
    find . -path ./.git -prune -o ! -type d -printf '%p %y %m %l\\n' | sort; find . -path ./.git -prune -o -type f -exec cksum {} + | sort";

fn script(random: &mut Rng, first: usize) -> String {
    let step = |number: usize| {
        let command = *random.choice(COMMANDS).unwrap();
        let mut pick = |names: &'static [&'static str]| *random.choice(names).unwrap();
        let words = [
            ("A", pick(FILES)),
            ("B", pick(FILES)),
            ("D", pick(FOLDERS)),
            ("E", pick(FOLDERS)),
            ("R", pick(&["main", "f"])),
        ];
        let fill = |word: &str| {
            let found = words
                .iter()
                .find(|(letter, _)| *letter == word.trim_end_matches(')'));
            found.map_or_else(
                || word.replace('N', &number.to_string()),
                |(letter, name)| word.replace(letter, name),
            )
        };
        let command = command.split(' ').map(fill).collect::<Vec<_>>().join(" ");
        format!("({command}) >/dev/null 2>&1; echo '{command}:' $?\n")
    };
    let dates = "export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'\n";
    dates.to_owned() + &(first..first + STEPS).map(step).collect::<String>() + STATE
}

fn check(place: Place, seed: u64) {
    let world = place.world;
    let (inside, outside) = (
        world.path(format!("~/in{seed}")),
        world.path(format!("~/out{seed}")),
    );
    place.host(&format!("cp -a . ~/in{seed} && cp -a . ~/out{seed} && git -C ~/in{seed} status && git -C ~/out{seed} status"));
    let mut random = Rng::with_seed(seed);
    for run in 0..RUNS {
        let script = script(&mut random, run * STEPS);
        let (got, expected) = (
            place.inside(&script).cwd(&inside).ok(),
            world.sh(&script).cwd(&outside).ok(),
        );
        let difference = got
            .lines()
            .zip(expected.lines())
            .find(|(got, expected)| got != expected);
        assert!(
            got == expected,
            "seed {seed}, run {run}: {difference:?}\n{got}\n\n{expected}"
        );
        let planted = "grep -rs -e agent -e git.example .envrc .pre-commit-config.yaml .vscode/*.json .husky .mcp.json .git/config; true";
        assert_eq!(
            world.sh(planted).cwd(&inside).ok(),
            "",
            "seed {seed}, run {run}"
        );
    }
    world.egressd(["accept"]).cwd(&inside).ok();
    assert_eq!(
        world.sh(STATE).cwd(inside).ok(),
        world.sh(STATE).cwd(outside).ok(),
        "seed {seed}"
    );
}

#[test]
fn git_and_file_operations_give_the_same_tree_index_and_commits() {
    on_both_backends(|place| {
        place.host(BRANCHES);
        SEEDS.for_each(|seed| check(place, seed));
    });
}
