fn main() -> std::process::ExitCode {
    manage::main()
}
