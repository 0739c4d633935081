fn main() -> std::process::ExitCode {
    drainward::main()
}
