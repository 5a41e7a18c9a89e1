//! Copies the README and the manual to `OUT_DIR` for rustdoc, and rewrites their links.
//!
//! The sources link to files and to docs.rs, which works in the repository. The copies link to the
//! modules of `guide` and to the items of the same build, and embed their images.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

const API_URL: &str = "https://docs.rs/tower-ballast/latest/tower_ballast/";

fn main() -> io::Result<()> {
    let output_directory = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets `OUT_DIR`"));
    let mut pages = vec![PathBuf::from("README.md"), PathBuf::from("CHANGELOG.md")];
    for entry in fs::read_dir("docs")? {
        let path = entry?.path();
        pages.extend(path.extension().is_some_and(|extension| extension == "md").then_some(path));
    }
    for page in &pages {
        let text = rewrite_links(page, &fs::read_to_string(page)?)?;
        fs::write(output_directory.join(page.file_name().unwrap_or_default()), text)?;
    }
    for path in ["README.md", "CHANGELOG.md", "docs"] {
        println!("cargo::rerun-if-changed={path}");
    }
    Ok(())
}

fn rewrite_links(page: &Path, text: &str) -> io::Result<String> {
    // The README is the page of the crate. Every other page is a module of `guide`.
    let crate_root = if page == "README.md" { "./" } else { "../../" };
    let mut parts = text.split("](");
    let mut output = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (target, rest) = part.split_at(part.find(')').unwrap_or_default());
        output += &format!("]({}{rest}", rewrite_target(page, target, crate_root)?);
    }
    Ok(output.replace(API_URL, crate_root))
}

fn rewrite_target(page: &Path, target: &str, crate_root: &str) -> io::Result<String> {
    if target.contains("://") {
        return Ok(target.to_owned());
    }
    let (file, fragment) = target.split_at(target.find('#').unwrap_or(target.len()));
    let path = page.with_file_name(file);
    let name = Path::new(file).file_name().and_then(|name| name.to_str()).unwrap_or_default();
    Ok(match name.rsplit_once('.') {
        Some(("README", "md")) => format!("{crate_root}index.html{fragment}"),
        Some((stem, "md")) => {
            let module = stem.to_lowercase().replace('-', "_");
            format!("{crate_root}guide/{module}/index.html{fragment}")
        }
        Some((_, "svg")) => encode_data_url("image/svg+xml", &fs::read(path)?),
        Some((_, "png")) => encode_data_url("image/png", &fs::read(path)?),
        Some((_, "rs" | "toml" | "yml")) => {
            let version = env!("CARGO_PKG_VERSION");
            format!("https://docs.rs/crate/tower-ballast/{version}/source/{}", path.display())
        }
        _ => target.to_owned(),
    })
}

fn encode_data_url(media_type: &str, data: &[u8]) -> String {
    let encoded: String = data.iter().map(|byte| format!("%{byte:02X}")).collect();
    format!("data:{media_type},{encoded}")
}
