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
	// gitPatience is enough for a large fetch or checkout.
	gitPatience = 30 * time.Minute
	// lookPatience ends a look at a folder that hangs, as on a FIFO named .gitignore.
	lookPatience = 2 * time.Minute
)

// Git runs git in the user's repository, with the user's credentials, ssh and proxies, and returns what it printed.
// It is for refs, objects and remotes. Nothing that reads or writes files in a work tree belongs here.
func Git(ctx context.Context, h host.Host, r Repo, args ...string) (string, error) {
	return users(h, r).run(ctx, args...)
}

// A repository is one in which the host runs git. That is never one that a ticket's sandbox has had.
type repository struct {
	host      host.Host
	dir, tree string
	// users is set for the user's own repository. In any other, git reads no config but what paddock
	// wrote there, so no attribute in the tree can name a filter or a driver.
	users bool
}

// keeps reports whether one of the user's variables is passed on. Most of git's own would redirect it.
func (g repository) keeps(entry string) bool {
	name, ofGit := strings.CutPrefix(entry, "GIT_")
	return !ofGit || g.users && slices.ContainsFunc([]string{
		"SSH", "SSL_", "ASKPASS=", "PROXY_", "HTTP_", "TERMINAL_PROMPT=", "CONFIG_", "COMMITTER_", "ALLOW_PROTOCOL=",
	}, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

func (g repository) run(ctx context.Context, args ...string) (string, error) {
	return g.feed(ctx, "", args...)
}

// feed is run with text on git's standard input.
func (g repository) feed(ctx context.Context, input string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, gitPatience)
	defer cancel()
	all := []string{"--no-pager", "--no-replace-objects", "--git-dir=" + g.dir}
	if g.tree != "" {
		all = append(all, "--work-tree="+g.tree)
	}
	for _, setting := range []string{
		"core.hooksPath=/dev/null", "core.fsmonitor=false", "core.untrackedCache=false", "core.attributesFile=/dev/null",
		"core.alternateRefsCommand=true", "protocol.ext.allow=never", "log.showSignature=false", "gc.auto=0", "maintenance.auto=false",
		"submodule.recurse=false", "fetch.recurseSubmodules=false", "push.recurseSubmodules=no", "diff.ignoreSubmodules=all",
	} {
		all = append(all, "-c", setting)
	}
	cmd, err := g.host.Command(ctx, "git", append(all, args...)...)
	if err != nil {
		return "", msg.WithHint(err, "install git")
	}
	cmd.Env = append(slices.DeleteFunc(cmd.Env, func(entry string) bool { return !g.keeps(entry) }), "GIT_OPTIONAL_LOCKS=0")
	if !g.users {
		cmd.Env = append(cmd.Env, "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=/dev/null", "GIT_DEFAULT_REF_FORMAT=files", "GIT_ALLOW_PROTOCOL=", "LC_ALL=C")
	}
	// A remote's address may be a path from the checkout.
	if _, err := os.Stat(g.tree); err == nil {
		cmd.Dir = g.tree
	}
	if input != "" {
		cmd.Stdin = strings.NewReader(input)
	}
	var stdout, stderr bounded
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, time.Second
	if err := cmd.Run(); err != nil {
		return "", &gitError{cause: cmp.Or(ctx.Err(), err), said: stderr.held.String()}
	}
	return strings.TrimSuffix(stdout.held.String(), "\n"), nil
}

type gitError struct {
	cause error
	said  string
}

func (e *gitError) Unwrap() error { return e.cause }

// Error gives the start of what git said, on one line. A server or a sandbox may have chosen the words.
func (e *gitError) Error() string {
	const most = 400
	said := strings.Join(strings.Fields(e.said[:min(len(e.said), most)]), " ")
	return fmt.Sprintf("git: %s", msg.Escape(cmp.Or(said, e.cause.Error())))
}

type bounded struct{ held bytes.Buffer }

func (b *bounded) Write(p []byte) (int, error) {
	if b.held.Len()+len(p) > maxOutput {
		return 0, errors.New("too much output")
	}
	return b.held.Write(p)
}

// commit returns the commit that a full ref names, or "".
func (g repository) commit(ctx context.Context, ref string) string {
	hash, _ := g.run(ctx, "rev-parse", "--quiet", "--verify", "--end-of-options", ref+"^{commit}") // the failure is the answer
	return hash
}

func users(h host.Host, r Repo) repository {
	return repository{host: h, dir: r.GitDir, tree: r.Origin, users: true}
}
