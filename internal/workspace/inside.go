package workspace

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/regular"
	"github.com/paddock-sandbox/paddock/internal/spec"
	"github.com/paddock-sandbox/paddock/internal/text"
)

const (
	// insideConfig is git's system config inside, so that ~/.gitconfig stays the sandbox's own and can override it.
	insideConfig = layout.RunDir + "/gitconfig"
	insideIgnore = layout.RunDir + "/gitignore"
	// userCache, in the state directory, holds the settings that come along.
	userCache = "git-settings"

	gitTimeout = 5 * time.Second
)

var (
	// defaults make git's everyday commands work without a write to .git/config.
	defaults = [...]setting{
		{"branch.autosetupmerge", "false"},
		{"push.default", "current"},
		// The user's other worktrees are out of sight and their records read-only, which would fail `git gc`.
		{"gc.worktreepruneexpire", "never"},
		{"gc.reflogexpire", "never"},
		{"gc.reflogexpireunreachable", "never"},
	}

	// carried lists the user's settings that come along. None holds a credential or needs a key.
	carried = [...]string{
		"user.name", "user.email", "author.name", "author.email", "committer.name", "committer.email",
		"init.defaultbranch", "core.autocrlf", "core.eol", "core.safecrlf", "core.quotepath", "core.whitespace",
		"pull.rebase", "pull.ff", "merge.ff", "merge.conflictstyle", "fetch.prune", "push.followtags",
		"rebase.autostash", "rebase.autosquash", "rebase.updaterefs", "rerere.enabled",
		"diff.algorithm", "diff.renames", "status.showuntrackedfiles", "color.ui",
		"filter.lfs.clean", "filter.lfs.smudge", "filter.lfs.process", "filter.lfs.required",
	}

	signing      = [...]string{"commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated", "push.gpgsign"}
	identityVars = [...]string{"GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"}
)

// gitInside returns the files and variables that set git up inside.
func (p *planner) gitInside(ctx context.Context) (files []layout.Mount, env []spec.Var) {
	r := p.repos[p.Root]
	user, err := p.userSettings(ctx, r)
	if err != nil && !errors.Is(err, exec.ErrNotFound) {
		p.notice("git inside lacks your name and settings: `git config --list` failed: %s", text.Escape(err.Error()))
	}
	ignore := xdgGitDir(p.host) + "/ignore"
	if path := lastValue(user, "core.excludesfile"); path != "" {
		ignore = expandHome(p.host, path)
	}
	settings := slices.Concat(defaults[:], user, p.upstreams(r))
	if path, _, err := p.host.Resolve(ignore); err == nil {
		if data, err := regular.Read(os.OpenFile, path, maxFile); err == nil {
			files = append(files, layout.Mount{Kind: layout.File, Target: insideIgnore, Data: data})
			settings = append(settings, setting{"core.excludesfile", insideIgnore})
		}
	}
	files = append(files, layout.Mount{Kind: layout.File, Target: insideConfig, Data: []byte(formatConfig(settings))})

	env = []spec.Var{{Name: "GIT_CONFIG_SYSTEM", Value: insideConfig}}
	for _, name := range identityVars {
		if value := p.host.Getenv(name); value != "" {
			env = append(env, spec.Var{Name: name, Value: value})
		}
	}
	// No signing key is inside, and only the environment outranks the repository's own config.
	count := 0
	for _, key := range signing {
		if value := lastValue(r.config.settings, key); value != "" && value != "false" {
			n := strconv.Itoa(count)
			env = append(env, spec.Var{Name: "GIT_CONFIG_KEY_" + n, Value: key}, spec.Var{Name: "GIT_CONFIG_VALUE_" + n, Value: "false"})
			count++
		}
	}
	if count > 0 {
		env = append(env, spec.Var{Name: "GIT_CONFIG_COUNT", Value: strconv.Itoa(count)})
	}
	return files, env
}

// userSettings returns those of the user's settings for this repository that come along.
// Only git can say which conditional includes hold, so it is asked whenever a file that it would read has changed.
func (p *planner) userSettings(ctx context.Context, r repo) ([]setting, error) {
	if len(p.user.files) == 0 {
		return nil, nil
	}
	var env []string
	for _, name := range []string{"GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"} {
		if value, ok := p.host.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	files := p.user.files
	if p.writable(r.gitDir) && slices.ContainsFunc(p.user.settings, setting.isConditional) {
		env = append(env, "GIT_DIR="+r.gitDir)
		files = slices.Concat(files, r.config.files, []node{p.lstat(r.gitDir + "/HEAD")})
	}
	sum := sha256.New()
	fmt.Fprint(sum, env, carried)
	for _, n := range files {
		if n.exists() {
			fmt.Fprint(sum, host.Stamp(n.path, n.info))
		}
	}
	stamp := fmt.Sprintf("# %x\n", sum.Sum(nil))
	cache := filepath.Join(p.stateDir, userCache)
	if data, err := os.ReadFile(cache); err == nil && strings.HasPrefix(string(data), stamp) {
		return parseConfig(string(data)), nil
	}

	out, err := p.git(ctx, maxFile, env, "config", "--list", "--null", "--includes", "--show-scope", "--show-origin")
	if err != nil {
		return nil, err
	}
	var settings []setting
	for fields := strings.Split(string(out), "\x00"); len(fields) >= 3; fields = fields[3:] {
		scope, origin := fields[0], strings.TrimPrefix(fields[1], "file:")
		key, value, hasValue := strings.Cut(fields[2], "\n")
		if !hasValue {
			value = "true"
		}
		if s := (setting{key, value}); (scope == "global" || scope == "system") && p.carries(s, origin) {
			settings = append(settings, s)
		}
	}
	// Without the cache the next start is only slower.
	_ = regular.Cache(cache, stamp+formatConfig(settings))
	return settings, nil
}

// carries reports whether a setting from the file at origin comes along.
func (p *planner) carries(s setting, origin string) bool {
	if base, ok := strings.CutPrefix(s.key, "url."); ok {
		// A mirror's address is needed to fetch, unless it holds a token or takes an ssh key.
		base, ok = strings.CutSuffix(base, ".insteadof")
		u, err := url.Parse(base)
		token := strings.ContainsAny(base, "@?") || strings.HasPrefix(s.value, "http") && strings.Contains(s.value, "@")
		return ok && err == nil && (u.Scheme == "https" || u.Scheme == "http") && !token
	}
	switch {
	case s.key == "core.excludesfile":
		// The file that this names is copied in, so the sandbox must have had no say in it.
		_, _, err := p.host.Resolve(origin)
		return err == nil
	case strings.HasPrefix(s.key, "alias."):
		return !strings.ContainsAny(s.value, "!@") && !strings.Contains(s.value, "-c ")
	}
	return slices.Contains(carried[:], s.key)
}

// git runs a command that only reads, and so starts no hook, filter or monitor. Of git's variables it has only env.
func (p *planner) git(ctx context.Context, limit int64, env []string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, gitTimeout)
	defer cancel()
	cmd, err := p.host.Command(ctx, "git", args...)
	if err != nil {
		return nil, err
	}
	cmd.Env = append(slices.DeleteFunc(cmd.Env, func(entry string) bool { return strings.HasPrefix(entry, "GIT_") }), env...)
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	out, err := io.ReadAll(io.LimitReader(stdout, limit+1))
	if int64(len(out)) > limit {
		err = regular.ErrTooLarge
		cancel()
	}
	if waitErr := cmd.Wait(); err == nil {
		err = waitErr
	}
	return out, err
}
