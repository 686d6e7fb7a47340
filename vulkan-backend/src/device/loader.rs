//! Finding the Vulkan loader, also where the system's search for libraries does not look.
#![allow(unsafe_code)]

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs, iter};

use vulkano::VulkanLibrary;
use vulkano::library::DynamicLibraryLoader;

/// Each library that loads, from the system's own. None is loaded before it is asked for.
pub(super) fn libraries() -> impl Iterator<Item = Arc<VulkanLibrary>> {
    let system = iter::once_with(|| VulkanLibrary::new().ok());
    let others =
        iter::once_with(|| places(env::consts::OS, |name| env::var_os(name).map(Into::into)));
    system.chain(others.flatten().map(load)).flatten()
}

fn load(path: PathBuf) -> Option<Arc<VulkanLibrary>> {
    // SAFETY: The file has the name of a Vulkan library, and lies where its installer puts that.
    let loader = unsafe { DynamicLibraryLoader::new(path) }.ok()?;
    VulkanLibrary::with_loader(loader).ok()
}

/// Where the Vulkan SDK and Homebrew put a library on `system`, given the environment's variables.
fn places(system: &str, variable: impl Fn(&str) -> Option<PathBuf>) -> Vec<PathBuf> {
    // A relative path would load whatever lies in the current folder.
    let folder = |name: &str| variable(name).filter(|path| path.has_root());
    let named = ["VULKAN_SDK", "HOMEBREW_PREFIX"].map(folder);
    let mut prefixes: Vec<_> = named.into_iter().flatten().collect();
    let files: &[&str] = match system {
        "macos" => {
            prefixes.extend(["/opt/homebrew", "/usr/local"].map(PathBuf::from));
            prefixes.extend(folder("HOME").and_then(|home| newest_sdk(&home)));
            // MoltenVK also serves alone, if there is no loader or that does not find it.
            &["lib/libvulkan.1.dylib", "lib/libMoltenVK.dylib"]
        }
        "linux" => {
            prefixes.push("/home/linuxbrew/.linuxbrew".into());
            &["lib/libvulkan.so.1"]
        }
        // On Windows every driver puts the loader among the system's libraries.
        _ => &[],
    };
    let under = |prefix: PathBuf| files.iter().map(move |file| prefix.join(file));
    prefixes.into_iter().flat_map(under).collect()
}

/// The SDK's installer for macOS makes a folder for each version, such as `~/VulkanSDK/1.4.313.0`.
fn newest_sdk(home: &Path) -> Option<PathBuf> {
    let versions = fs::read_dir(home.join("VulkanSDK")).ok()?.flatten();
    let numbered = versions.filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let numbers: Result<Vec<u32>, _> = name.split('.').map(str::parse).collect();
        Some((numbers.ok()?, entry.path()))
    });
    numbered.max().map(|(_, folder)| folder.join("macOS"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn macos_has_the_named_sdk_then_homebrew_then_the_newest_sdk() {
        let home = tempfile::tempdir().unwrap();
        for version in ["1.4.99.0", "1.4.313.0", "Downloads"] {
            fs::create_dir_all(home.path().join("VulkanSDK").join(version)).unwrap();
        }
        let found = places("macos", |name| match name {
            "VULKAN_SDK" => Some("/sdk".into()),
            "HOME" => Some(home.path().into()),
            _ => None,
        });
        let newest = home.path().join("VulkanSDK/1.4.313.0/macOS");
        let expected = [
            Path::new("/sdk"),
            Path::new("/opt/homebrew"),
            Path::new("/usr/local"),
            &newest,
        ]
        .map(|prefix| {
            ["lib/libvulkan.1.dylib", "lib/libMoltenVK.dylib"].map(|file| prefix.join(file))
        });
        assert_eq!(found, expected.concat());
    }

    #[test]
    fn nothing_is_loaded_from_the_current_folder() {
        for relative in ["", "sdk"] {
            let found = places("linux", |_| Some(relative.into()));
            assert_eq!(
                found,
                [Path::new("/home/linuxbrew/.linuxbrew/lib/libvulkan.so.1")]
            );
        }
    }
}
