package git

import (
	"cmp"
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

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	// insideConfig is git's system config inside, so that ~/.gitconfig stays the sandbox's own and can override it.
	insideConfig = layout.RunDir + "/gitconfig"
	// userSettingsCache, in the state directory, holds the settings that come along.
	userSettingsCache = "git-settings"
	// userSettingsVersion outdates the cache. It must change whenever comesAlong does.
	userSettingsVersion = 2

	listConfigTimeout = 5 * time.Second

	// maxConfigDepth is git's own limit on includes. maxConfigFiles bounds all the files of one config.
	maxConfigDepth = 10
	maxConfigFiles = 256
)

var (
	// insideDefaults hold unless the user has a setting of their own that comes along.
	insideDefaults = [...]Setting{
		// With this, a plain `git push` works on a new branch.
		{"push.default", "current"},
		// The user's other worktrees are out of sight, and `git gc` would take them for gone.
		{"gc.worktreepruneexpire", "never"},
	}

	// carriedUserKeys lists the user's plain settings that come along. None holds a credential or needs a key.
	carriedUserKeys = [...]string{
		"user.name", "user.email", "author.name", "author.email", "committer.name", "committer.email",
		"init.defaultbranch", "core.autocrlf", "core.eol", "core.safecrlf", "core.quotepath", "core.whitespace",
		"pull.rebase", "pull.ff", "merge.ff", "merge.conflictstyle", "fetch.prune",
		"push.default", "push.autosetupremote", "push.followtags",
		"rebase.autostash", "rebase.autosquash", "rebase.updaterefs", "rerere.enabled",
		"diff.algorithm", "diff.renames", "status.showuntrackedfiles", "color.ui",
	}

	// carriedUserFiles are copied in. Each has a setting, and a default name in git's XDG directory.
	// The attributes are needed because they can say which files a filter applies to.
	carriedUserFiles = [...]struct{ key, name string }{{"core.excludesfile", "ignore"}, {"core.attributesfile", "attributes"}}

	signingKeys  = [...]string{"commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated", "push.gpgsign"}
	identityVars = [...]string{"GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"}
)

// Inside returns the files and variables that set git up in a sandbox whose workspace is at root, and lines for the user.
// It runs the user's git only when one of their config files has changed since the last call with this stateDir.
func Inside(ctx context.Context, h host.Host, root, stateDir string) (files []layout.Mount, env []spec.Var, notices []string) {
	gitDir, repo := readRepoConfig(h, root)
	user, err := carriedSettings(ctx, h, gitDir, repo, stateDir)
	if err != nil && !errors.Is(err, exec.ErrNotFound) {
		notices = append(notices, "git inside lacks your name and settings: `git config --list` failed: "+msg.Escape(err.Error()))
	}
	settings := slices.Concat(insideDefaults[:], user)
	for _, file := range carriedUserFiles {
		data, err := readUserFile(h, user, file.key, file.name)
		if err == nil {
			target := layout.RunDir + "/git" + file.name
			files = append(files, layout.Mount{Kind: layout.File, Target: target, Data: data})
			settings = append(settings, Setting{file.key, target})
		}
	}
	files = append(files, layout.Mount{Kind: layout.File, Target: insideConfig, Data: []byte(FormatConfig(settings))})

	env = []spec.Var{{Name: "GIT_CONFIG_SYSTEM", Value: insideConfig}}
	for _, name := range identityVars {
		if value := h.Getenv(name); value != "" {
			env = append(env, spec.Var{Name: name, Value: value})
		}
	}
	return files, append(env, signingOff(repo.settings)...), notices
}

// UserIgnores returns the user's global ignore rules. It does not run git, and follows no include.
func UserIgnores(h host.Host) string {
	var settings []Setting
	for _, path := range []string{xdgGitDir(h) + "/config", h.Home + "/.gitconfig"} {
		data, _ := readTrustedFile(h, path) // Either file may well be missing.
		settings = append(settings, ParseConfig(string(data))...)
	}
	data, _ := readUserFile(h, settings, "core.excludesfile", "ignore")
	return string(data)
}

// readUserFile reads the file that a key names, or else the one of that name in git's XDG directory.
func readUserFile(h host.Host, settings []Setting, key, name string) ([]byte, error) {
	return readTrustedFile(h, expandUserHome(h, cmp.Or(LastValue(settings, key), xdgGitDir(h)+"/"+name)))
}

// readTrustedFile fails if a sandbox could have had a say in where path leads.
func readTrustedFile(h host.Host, path string) ([]byte, error) {
	path, _, err := h.Resolve(path)
	if err != nil {
		return nil, err
	}
	return safefs.ReadFile(os.OpenFile, path, maxConfigSize)
}

func expandUserHome(h host.Host, path string) string {
	for _, prefix := range []string{"~/", "~" + h.Getenv("USER") + "/"} {
		if rest, ok := strings.CutPrefix(path, prefix); ok {
			return h.Home + "/" + rest
		}
	}
	return path
}

// signingOff returns the variables that override a repository's wish to sign. No signing key is inside.
func signingOff(repo []Setting) []spec.Var {
	var env []spec.Var
	count := 0
	for _, key := range signingKeys {
		if value := LastValue(repo, key); value != "" && value != "false" {
			n := strconv.Itoa(count)
			env = append(env, spec.Var{Name: "GIT_CONFIG_KEY_" + n, Value: key}, spec.Var{Name: "GIT_CONFIG_VALUE_" + n, Value: "false"})
			count++
		}
	}
	if count == 0 {
		return nil
	}
	return append(env, spec.Var{Name: "GIT_CONFIG_COUNT", Value: strconv.Itoa(count)})
}

// A joinedConfig is some config files with all that they include, whatever the condition.
type joinedConfig struct {
	settings []Setting
	// stamps has one entry for each file that was read, which changes when the file does.
	stamps []string
	// conditional says that some include has a condition.
	conditional bool
}

func (c *joinedConfig) read(h host.Host, path string, depth int) {
	if depth > maxConfigDepth || len(c.stamps) >= maxConfigFiles {
		return
	}
	info, err := os.Stat(path)
	if err != nil {
		return
	}
	c.stamps = append(c.stamps, host.Stamp(path, info))
	data, _ := safefs.ReadFile(os.OpenFile, path, maxConfigSize) // Git reports a file that it cannot read.
	for _, s := range ParseConfig(string(data)) {
		c.settings = append(c.settings, s)
		section, _, name := splitConfigKey(s.Key)
		if name == "path" && (section == "include" || section == "includeif") {
			c.conditional = c.conditional || section == "includeif"
			dir, _ := filepath.Split(path)
			c.read(h, joinUncleaned(dir, expandUserHome(h, s.Value)), depth+1)
		}
	}
}

// readRepoConfig returns the git directory of root, and its config. It returns "" if root has none that is known to be its own.
func readRepoConfig(h host.Host, root string) (gitDir string, config joinedConfig) {
	info, err := os.Lstat(root + "/.git")
	if err != nil {
		return "", config
	}
	gitDir, common := root+"/.git", root+"/.git"
	if !info.IsDir() {
		gitDir, common = gitFileTarget(root), LinkedDir(root)
		if common == "" && gitDir != "" && host.Within(root, gitDir) {
			common = gitDir
		}
	}
	if common == "" || gitDir == "" {
		return "", config
	}
	config.read(h, common+"/config", 0)
	config.read(h, gitDir+"/config.worktree", 0)
	return gitDir, config
}

// carriedSettings returns those of the user's settings for a repository that come along.
// Only git can say which conditional includes hold, so it is asked whenever a file that it would read has changed.
func carriedSettings(ctx context.Context, h host.Host, gitDir string, repo joinedConfig, stateDir string) ([]Setting, error) {
	var user joinedConfig
	for _, path := range UserConfigFiles(h) {
		user.read(h, path, 0)
	}
	if len(user.stamps) == 0 {
		return nil, nil
	}
	var env []string
	for _, name := range []string{"GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"} {
		if value, ok := h.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	stamps := user.stamps
	if gitDir != "" && user.conditional {
		// A condition can ask for the repository's place, its remotes, or its branch.
		env = append(env, "GIT_DIR="+gitDir)
		stamps = append(stamps, repo.stamps...)
		for _, head := range []string{gitDir + "/HEAD", gitDir + "/reftable/tables.list"} {
			if info, err := os.Lstat(head); err == nil {
				stamps = append(stamps, host.Stamp(head, info))
			}
		}
	}
	header := fmt.Sprintf("# %x\n", sha256.Sum256(fmt.Append(nil, userSettingsVersion, carriedUserKeys, env, stamps)))
	cache := filepath.Join(stateDir, userSettingsCache)
	cached, err := os.ReadFile(cache)
	if err == nil && strings.HasPrefix(string(cached), header) {
		return ParseConfig(string(cached)), nil
	}

	listing, err := listUserConfig(ctx, h, env)
	if err != nil {
		return nil, err
	}
	var settings []Setting
	for fields := strings.Split(listing, "\x00"); len(fields) >= 3; fields = fields[3:] {
		scope, origin := fields[0], strings.TrimPrefix(fields[1], "file:")
		key, value, hasValue := strings.Cut(fields[2], "\n")
		if !hasValue {
			value = "true"
		}
		s := Setting{key, value}
		if (scope == "global" || scope == "system") && comesAlong(h, s, origin) {
			settings = append(settings, s)
		}
	}
	settings = WithoutCredentials(settings)
	// Without the cache the next start is only slower.
	_ = safefs.WriteCache(cache, header+FormatConfig(settings))
	return settings, nil
}

// comesAlong reports whether a setting from the user's file at origin applies inside too.
func comesAlong(h host.Host, s Setting, origin string) bool {
	section, subsection, name := splitConfigKey(s.Key)
	switch {
	case section == "filter":
		// Without its filter, git would stage a file as it is, and that may be the plain text of an encrypted one.
		return true
	case section == "url" && name == "insteadof":
		// A mirror's address is needed to fetch, unless it holds a token or takes an ssh key.
		base := strings.TrimPrefix(subsection, ".")
		u, err := url.Parse(base)
		return err == nil && (u.Scheme == "https" || u.Scheme == "http") && !strings.ContainsAny(base, "@?") && !HasCredential(s)
	case section == "alias":
		return !strings.ContainsAny(s.Value, "!@") && !strings.Contains(s.Value, "-c ")
	case s.Key == "core.excludesfile" || s.Key == "core.attributesfile":
		// The file that this names is copied in, so the sandbox must have had no say in it.
		_, _, err := h.Resolve(origin)
		return err == nil
	}
	return slices.Contains(carriedUserKeys[:], s.Key)
}

// listUserConfig asks git for every setting with its scope and origin, which starts no hook, filter or monitor.
// Of git's variables it has only env.
func listUserConfig(ctx context.Context, h host.Host, env []string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, listConfigTimeout)
	defer cancel()
	cmd, err := h.Command(ctx, "git", "config", "--list", "--null", "--includes", "--show-scope", "--show-origin")
	if err != nil {
		return "", err
	}
	cmd.Env = append(slices.DeleteFunc(cmd.Env, func(entry string) bool { return strings.HasPrefix(entry, "GIT_") }), env...)
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return "", err
	}
	if err := cmd.Start(); err != nil {
		return "", err
	}
	out, err := io.ReadAll(io.LimitReader(stdout, maxConfigSize+1))
	if len(out) > maxConfigSize {
		err = safefs.ErrTooLarge
		cancel()
	}
	return string(out), cmp.Or(err, cmd.Wait())
}
