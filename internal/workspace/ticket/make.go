package ticket

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
)

// Ready reports whether a ticket has all its folders.
func Ready(t *Ticket) bool { return !slices.ContainsFunc(t.Repos, isIncomplete) }

// isIncomplete reports whether a repository's folder still has to be created, or its creation was interrupted.
func isIncomplete(r Repo) bool { return r.Tip == "" || !exists(r.Worktree) }

// Make adds the repositories of wanted to a sandbox's ticket, and creates the folders that are missing. It can be run
// again after an interruption. The sandbox must not be running if any folder is missing. notify shows escaped lines to
// the user.
func Make(ctx context.Context, h host.Host, box *store.Sandbox, wanted *Ticket, notify func(string)) error {
	t, err := lockTicket(RestrictHost(h, *wanted), box)
	if err != nil {
		return err
	}
	defer t.unlock()
	err = Update(box, func(now *Ticket) error {
		for _, r := range wanted.Repos {
			if !slices.ContainsFunc(now.Repos, func(has Repo) bool { return has.Name == r.Name }) {
				now.Repos = append(now.Repos, r)
			}
		}
		return nil
	})
	for _, r := range t.repos() {
		if err == nil && isIncomplete(r) {
			err = repoError(r, t.makeFolder(ctx, r, notify))
		}
	}
	return err
}

// FetchBase fetches a repository's base branch, with every object that a rebase onto it needs, and returns its commit.
func FetchBase(ctx context.Context, h host.Host, r Repo) (string, error) {
	if r.Remote != "" {
		if _, err := Git(ctx, h, r, "fetch", "--quiet", "--no-write-fetch-head", "--", r.Remote, "+"+branchPrefix+r.Base+":"+trackingRef(r, r.Base)); err != nil {
			return "", err
		}
	}
	if base := baseCommit(ctx, userRepository(h, r), r); base != "" {
		return base, fetchFilesToRebase(ctx, h, r, base)
	}
	return "", fmt.Errorf("the branch %s is gone", r.Base)
}

func trackingRef(r Repo, branch string) string { return "refs/remotes/" + r.Remote + "/" + branch }

// baseCommit returns the commit of the base branch, preferring the remote-tracking ref. It returns "" if there is no
// such branch.
func baseCommit(ctx context.Context, userRepo repository, r Repo) string {
	if base := userRepo.commit(ctx, trackingRef(r, r.Base)); base != "" {
		return base
	}
	return userRepo.commit(ctx, branchPrefix+r.Base)
}

// makeFolder creates the ticket's branch in the user's repository if needed, and then the folder that has it checked
// out.
func (t *lockedTicket) makeFolder(ctx context.Context, r Repo, notify func(string)) error {
	userRepo, ref := userRepository(t.host, r), branchPrefix+r.Branch
	if err := checkNotCheckedOut(ctx, t.host, r); err != nil {
		return err
	}
	tip, from := userRepo.commit(ctx, ref), "as it was"
	if tip == "" {
		if r.Remote != "" {
			if _, err := userRepo.run(ctx, "fetch", "--quiet", "--no-write-fetch-head", "--", r.Remote); err != nil {
				notify(msg.Escape(fmt.Sprintf("warning: %s: going on from what was fetched last: %s", r.Name, err)))
			}
		}
		tip, from = userRepo.commit(ctx, trackingRef(r, r.Branch)), "from "+r.Remote
		if tip == "" {
			tip, from = baseCommit(ctx, userRepo, r), "new, from "+r.Base
		}
		if _, err := userRepo.run(ctx, "update-ref", "--create-reflog", "-m", "paddock: for a ticket", ref, tip, ""); err != nil {
			return msg.WithHint(err, "fix that and run the command again, or discard the ticket with paddock destroy "+t.box.ID.String())
		}
	}
	if err := registerWorktree(t.box.ID, r); err != nil {
		return err
	}
	// The folder is renamed into place only when it is complete, and no sandbox starts while a folder is missing.
	if !exists(r.Worktree) {
		partial := t.stagingDir()
		if err := store.RemoveTree(partial); err != nil {
			return err
		}
		if err := initFolder(ctx, t.host, r, partial, tip); err != nil {
			return err
		}
		if err := os.MkdirAll(t.foldersDir(), 0o755); err != nil {
			return err
		}
		if err := os.Rename(partial, r.Worktree); err != nil {
			return err
		}
	}
	notify(msg.Escape(fmt.Sprintf("%s: branch %s, %s", r.Name, r.Branch, from)))
	return t.setTip(r, tip)
}

// initFolder creates a repository at dir that borrows the user's objects, and checks out the ticket's branch at tip.
func initFolder(ctx context.Context, h host.Host, r Repo, dir, tip string) error {
	omitted := git.ReadOmitted(h, r.Origin)
	if err := fetchFiles(ctx, h, r, omitted, tip); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	g := repository{host: h, gitDir: dir + "/.git", workTree: dir}
	format, err := Git(ctx, h, r, "rev-parse", "--show-object-format")
	if err != nil {
		return err
	}
	if _, err := g.run(ctx, "init", "--quiet", "--template=", "--object-format="+format); err != nil {
		return err
	}
	if err := git.Borrow(r.GitDir, g.gitDir); err != nil {
		return err
	}
	refs, err := Git(ctx, h, r, "for-each-ref", "--format=%(objectname) %(refname)", "refs/remotes", "refs/tags", branchPrefix+r.Base)
	if err != nil {
		return err
	}
	if err := os.WriteFile(g.gitDir+"/packed-refs", []byte(strings.TrimPrefix(refs+"\n", "\n")), 0o644); err != nil {
		return err
	}
	settings, err := inheritedConfig(ctx, h, r)
	if err != nil {
		return err
	}
	steps := [][]string{{"symbolic-ref", "HEAD", branchPrefix + r.Branch}, {"update-ref", branchPrefix + r.Branch, tip}}
	for _, s := range settings {
		steps = append(steps, []string{"config", "--add", "--", s[0], s[1]})
	}
	for _, s := range omitted.Sparse {
		steps = append(steps, []string{"config", s.Key, s.Value})
	}
	if omitted.Patterns != "" {
		if err := safefs.WriteCache(g.gitDir+"/info/sparse-checkout", omitted.Patterns); err != nil {
			return err
		}
	}
	for _, args := range append(steps, []string{"read-tree", "--reset", "-u", tip}) {
		if _, err := g.run(ctx, args...); err != nil {
			return err
		}
	}
	return nil
}

// inheritedConfig returns the git settings that a folder copies from the user's repository, as key and value. None of
// them contains a credential.
func inheritedConfig(ctx context.Context, h host.Host, r Repo) (settings [][2]string, err error) {
	list, err := Git(ctx, h, r, "config", "--list", "--null", "--show-scope")
	for fields := strings.Split(list, "\x00"); len(fields) >= 2; fields = fields[2:] {
		key, value, hasValue := strings.Cut(fields[1], "\n")
		if !hasValue {
			value = "true"
		}
		switch last := key[strings.LastIndexByte(key, '.')+1:]; {
		case fields[0] == "command":
			continue
		// The user's identity may depend on where the checkout is (includeIf), and the folder is somewhere else.
		case slices.Contains([]string{"user.name", "user.email", "core.autocrlf", "core.eol"}, key):
		case fields[0] == "local" && key == "core.hookspath":
		case strings.HasPrefix(key, "remote.") && slices.Contains([]string{"url", "pushurl"}, last):
			value = remoteURL(r, value)
		case strings.HasPrefix(key, "remote.") && slices.Contains([]string{"fetch", "promisor", "partialclonefilter"}, last):
		default:
			continue
		}
		settings = append(settings, [2]string{key, value})
	}
	if r.Remote != "" {
		for _, branch := range slices.Compact([]string{r.Base, r.Branch}) {
			settings = append(settings, [2]string{"branch." + branch + ".remote", r.Remote}, [2]string{"branch." + branch + ".merge", branchPrefix + branch})
		}
	}
	return settings, err
}

// remoteURL returns a remote's URL for use in a folder. It removes the login from an HTTP URL, and makes a relative
// path absolute.
func remoteURL(r Repo, url string) string {
	scheme, rest, ok := strings.Cut(url, "://")
	if ok && strings.HasPrefix(strings.ToLower(scheme), "http") {
		server, _, _ := strings.Cut(rest, "/")
		return scheme + "://" + rest[strings.LastIndexByte(server, '@')+1:]
	}
	if strings.HasPrefix(url, ".") {
		return filepath.Join(r.Origin, url)
	}
	return url
}
