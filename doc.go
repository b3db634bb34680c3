// Package paddock puts a fence around the commands of a coding agent. Inside, a command can edit the project, build,
// test and reach allowed hosts. It cannot read the rest of the home directory, reach any other host, or see the
// secrets that it uses. It is the same sandbox as that of the paddock command, which need not be installed.
//
// Call [Main] first in your main function. Then describe a sandbox with a [Config], or [Load] one from a
// project's paddock.mod, and use it in one of two ways.
//
// [Config.Command] wraps one command. It returns an [os/exec.Cmd] that runs in a fresh sandbox, with nothing left
// running afterwards. An [Access] can grant that one command more than the Config does:
//
//	cfg := paddock.Config{Workspace: dir, Allow: []string{"docs.example.com"}}
//	cmd, err := cfg.Command(ctx, paddock.Job{Args: paddock.Shell("make test")}, paddock.Access{})
//
// [Config.Ensure] returns a long-running [Sandbox], where commands share /tmp and servers, and start about as quickly
// as they do outside. Use [Sandbox.Exec] for commands and [Sandbox.FS] for files:
//
//	box, err := cfg.Ensure(ctx, nil)
//	defer box.Close()
//	result, err := box.Exec(ctx, paddock.Job{Args: []string{"go", "vet", "./..."}, Timeout: time.Minute})
//
// All that comes from a sandbox is untrusted: output, file names and file contents. All methods are safe for
// concurrent use, as long as the Config is not changed meanwhile.
//
// The calling program's own binary runs the sandbox, and can be read inside it, so build no secret into it.
// SECURITY.md says what is promised, and what is not.
package paddock
