//! A restartable PostgreSQL server on loopback, with its data in a temporary directory.

use std::net::TcpListener;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

pub struct PostgresServer {
    process: Option<Child>,
    bin_directory: PathBuf,
    data_directory: TempDir,
    /// The user ID and group ID of `postgres`, if this process is root. PostgreSQL rejects root.
    owner: Option<(u32, u32)>,
    port: u16,
}

impl PostgresServer {
    /// Creates a database cluster, without starting the server.
    pub fn create() -> Result<Self> {
        let data_directory = tempfile::tempdir()?;
        let mut owner = None;
        if read_id(&["-u"])? == 0 {
            let (uid, gid) = (read_id(&["-u", "postgres"])?, read_id(&["-g", "postgres"])?);
            chown(&data_directory, Some(uid), Some(gid))?;
            owner = Some((uid, gid));
        }
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let bin_directory = find_bin_directory()?;
        let server = Self { process: None, bin_directory, data_directory, owner, port };
        let arguments = ["--auth=trust", "--username=example", "--no-sync", "--no-locale"];
        let output = server.build_command("initdb").args(arguments).output()?;
        ensure!(output.status.success(), "initdb: {}", String::from_utf8_lossy(&output.stderr));
        Ok(server)
    }

    pub fn get_url(&self) -> String {
        format!("postgres://example@127.0.0.1:{}/postgres", self.port)
    }

    /// Spawns the server, and returns before it accepts connections.
    pub fn start(&mut self) -> Result<()> {
        let mut command = self.build_command("postgres");
        command.args(["-F", "-h", "127.0.0.1", "-k", "", "-p", &self.port.to_string()]);
        self.process = Some(command.stderr(Stdio::null()).spawn()?);
        Ok(())
    }

    /// Requests a fast shutdown, which closes every connection, and waits for the process to exit.
    pub fn stop(&mut self) -> Result<()> {
        let Some(mut process) = self.process.take() else { return Ok(()) };
        let pid = process.id().to_string();
        let status = self.build_command("pg_ctl").args(["kill", "INT", &pid]).status()?;
        ensure!(status.success(), "`pg_ctl kill INT {pid}` failed with {status}");
        process.wait()?;
        Ok(())
    }

    fn build_command(&self, program: &str) -> Command {
        let mut command = Command::new(self.bin_directory.join(program));
        command.current_dir(&self.data_directory).env("PGDATA", self.data_directory.path());
        if let Some((uid, gid)) = self.owner {
            command.uid(uid).gid(gid);
        }
        command
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            eprintln!("failed to stop PostgreSQL: {error}");
        }
    }
}

fn read_id(arguments: &[&str]) -> Result<u32> {
    let output = Command::new("id").args(arguments).output()?;
    let text = String::from_utf8(output.stdout)?;
    text.trim().parse().with_context(|| format!("`id` printed no ID for {arguments:?}"))
}

fn find_bin_directory() -> Result<PathBuf> {
    let debian_versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    debian_versions
        .map(|version| version.path().join("bin"))
        .chain(std::env::split_paths(&search_path))
        .find(|directory| directory.join("initdb").is_file())
        .context("`initdb` is not in /usr/lib/postgresql or on PATH; install PostgreSQL")
}
