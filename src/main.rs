fn main() -> std::process::ExitCode {
    fanhook::run()
}
