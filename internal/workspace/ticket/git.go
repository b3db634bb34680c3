package ticket

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// maxOutput bounds what one git command may print, on each stream.
	maxOutput = 64 << 20
	// gitTimeout is enough for a large fetch or checkout.
	gitTimeout = 30 * time.Minute
	// statusTimeout limits the checks for unsaved work, which can hang, for example on a FIFO named .gitignore.
	statusTimeout = 2 * time.Minute
)

// Git runs git in the user's repository, with the user's credentials, ssh and proxies, and returns its output. Use it
// only for refs, objects and remotes, and never for a command that reads or writes files in a working tree.
func Git(ctx context.Context, h host.Host, repo Repo, args ...string) (string, error) {
	return userRepository(h, repo).run(ctx, args...)
}

// A repository is a git directory that the host runs git in. It is never one that a ticket's sandbox has had access to.
type repository struct {
	host             host.Host
	gitDir, workTree string
	// isUserRepo is set for the user's own repository. In any other, git reads only the config that paddock wrote
	// there, so an attribute in the working tree cannot select a filter or a driver.
	isUserRepo bool
}

// passesEnv reports whether an entry of the user's environment is passed to git. Most GIT_ variables are dropped,
// because they would point git at another repository.
func (r repository) passesEnv(entry string) bool {
	name, ofGit := strings.CutPrefix(entry, "GIT_")
	if !ofGit {
		return true
	}
	allowed := []string{"SSH", "SSL_", "ASKPASS=", "PROXY_", "HTTP_", "TERMINAL_PROMPT=", "CONFIG_", "COMMITTER_", "ALLOW_PROTOCOL="}
	return r.isUserRepo && slices.ContainsFunc(allowed, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

func (r repository) run(ctx context.Context, args ...string) (string, error) {
	return r.runWithInput(ctx, "", args...)
}

// runWithInput runs git with input on its standard input. Hooks and other settings that run programs are turned off.
func (r repository) runWithInput(ctx context.Context, input string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, gitTimeout)
	defer cancel()
	all := []string{"--no-pager", "--no-replace-objects", "--git-dir=" + r.gitDir}
	if r.workTree != "" {
		all = append(all, "--work-tree="+r.workTree)
	}
	for _, setting := range []string{
		"core.hooksPath=/dev/null", "core.fsmonitor=false", "core.untrackedCache=false", "core.attributesFile=/dev/null",
		"core.alternateRefsCommand=true", "protocol.ext.allow=never", "log.showSignature=false", "gc.auto=0", "maintenance.auto=false",
		"submodule.recurse=false", "fetch.recurseSubmodules=false", "push.recurseSubmodules=no", "diff.ignoreSubmodules=all",
	} {
		all = append(all, "-c", setting)
	}
	cmd, err := r.host.Command(ctx, "git", append(all, args...)...)
	if err != nil {
		return "", msg.WithHint(err, "install git")
	}
	cmd.Env = append(slices.DeleteFunc(cmd.Env, func(entry string) bool { return !r.passesEnv(entry) }), "GIT_OPTIONAL_LOCKS=0")
	if !r.isUserRepo {
		cmd.Env = append(cmd.Env, "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=/dev/null", "GIT_DEFAULT_REF_FORMAT=files", "GIT_ALLOW_PROTOCOL=", "LC_ALL=C")
	}
	// A remote's URL may be a path relative to the checkout.
	if _, err := os.Stat(r.workTree); err == nil {
		cmd.Dir = r.workTree
	}
	if input != "" {
		cmd.Stdin = strings.NewReader(input)
	}
	var stdout, stderr limitedBuffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.WaitDelay = time.Second
	if err := cmd.Run(); err != nil {
		return "", &gitError{cause: cmp.Or(ctx.Err(), err), stderr: stderr.buf.String()}
	}
	return strings.TrimSuffix(stdout.buf.String(), "\n"), nil
}

type gitError struct {
	cause  error
	stderr string
}

func (e *gitError) Unwrap() error { return e.cause }

// Error returns the start of git's error output, escaped and on one line. A server or a sandbox may have chosen the
// text.
func (e *gitError) Error() string {
	const limit = 400
	said := strings.Join(strings.Fields(e.stderr[:min(len(e.stderr), limit)]), " ")
	return fmt.Sprintf("git: %s", msg.Escape(cmp.Or(said, e.cause.Error())))
}

// A limitedBuffer is a buffer whose Write fails beyond maxOutput bytes.
type limitedBuffer struct{ buf bytes.Buffer }

func (b *limitedBuffer) Write(p []byte) (int, error) {
	if b.buf.Len()+len(p) > maxOutput {
		return 0, errors.New("too much output")
	}
	return b.buf.Write(p)
}

// commit returns the commit that a full ref names, or "".
func (r repository) commit(ctx context.Context, ref string) string {
	hash, _ := r.run(ctx, "rev-parse", "--quiet", "--verify", "--end-of-options", ref+"^{commit}") // A failure means that there is no such commit.
	return hash
}

func userRepository(h host.Host, repo Repo) repository {
	return repository{host: h, gitDir: repo.GitDir, workTree: repo.Origin, isUserRepo: true}
}
