//! The tests and the files that the manual names.

use std::fs;
use std::path::Path;

fn sources_under(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| sources_under(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|end| end == "rs") => fs::read_to_string(path).unwrap(),
        Err(_) => String::new(),
    }
}

#[test]
fn every_hazard_in_the_manual_names_tests_that_exist() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folders = ["archive", "broker", "cli", "controller", "storage", "tests/cluster"];
    let sources = folders.map(|folder| sources_under(&root.join(folder))).concat();
    let manual = fs::read_to_string(root.join("docs/testing.md")).unwrap();
    let lines = manual.split_once("## Known hazards").unwrap().1.lines();
    let rows: Vec<_> = lines.filter(|line| line.starts_with("| ") && !line.ends_with("| Tests |")).collect();
    assert!(rows.len() >= 30);
    for row in rows {
        for name in row.split('|').nth(2).unwrap().split(',').map(|name| name.trim().trim_matches('`')) {
            let forms = [format!("#[test]\nfn {name}()"), format!("#[tokio::test]\nasync fn {name}()")];
            assert!(forms.iter().any(|form| sources.contains(form)), "there is no test {name:?}");
        }
    }
}

#[test]
fn every_file_that_the_guide_to_the_code_names_exists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let guide = fs::read_to_string(root.join("docs/contributing.md")).unwrap();
    let files: Vec<_> = guide.split('`').filter(|text| text.ends_with(".rs")).collect();
    assert!(files.len() >= 20);
    assert_eq!(files.into_iter().find(|file| !root.join(file).exists()), None);
}
