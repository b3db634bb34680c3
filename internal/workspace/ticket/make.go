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
func Ready(t *Ticket) bool { return !slices.ContainsFunc(t.Repos, lacking) }

func lacking(r Repo) bool { return r.Tip == "" || !exists(r.Worktree) }

// Make gives a ticket the repositories of wanted, and makes the folders that it lacks. Each step can be repeated.
// If any are lacking, the sandbox must not be running. notify shows the user escaped lines.
func Make(ctx context.Context, h host.Host, box *store.Sandbox, wanted *Ticket, notify func(string)) error {
	t, err := take(Distrusting(h, *wanted), box)
	if err != nil {
		return err
	}
	defer t.end()
	err = Update(box, func(now *Ticket) error {
		for _, r := range wanted.Repos {
			if !slices.ContainsFunc(now.Repos, func(has Repo) bool { return has.Name == r.Name }) {
				now.Repos = append(now.Repos, r)
			}
		}
		return nil
	})
	for _, r := range t.repos() {
		if err == nil && lacking(r) {
			err = about(r, t.make(ctx, r, notify))
		}
	}
	return err
}

// FetchBase fetches a repository's base, with all that a rebase onto it needs, and returns its commit.
func FetchBase(ctx context.Context, h host.Host, r Repo) (string, error) {
	if r.Remote != "" {
		if _, err := Git(ctx, h, r, "fetch", "--quiet", "--no-write-fetch-head", "--", r.Remote, "+"+heads+r.Base+":"+tracking(r, r.Base)); err != nil {
			return "", err
		}
	}
	if base := baseCommit(ctx, users(h, r), r); base != "" {
		return base, fetchFilesToRebase(ctx, h, r, base)
	}
	return "", fmt.Errorf("the branch %s is gone", r.Base)
}

func tracking(r Repo, branch string) string { return "refs/remotes/" + r.Remote + "/" + branch }

func baseCommit(ctx context.Context, own repository, r Repo) string {
	if base := own.commit(ctx, tracking(r, r.Base)); base != "" {
		return base
	}
	return own.commit(ctx, heads+r.Base)
}

func (t *turn) make(ctx context.Context, r Repo, notify func(string)) error {
	own, ref := users(t.host, r), heads+r.Branch
	if err := checkFree(ctx, t.host, r); err != nil {
		return err
	}
	tip, from := own.commit(ctx, ref), "as it was"
	if tip == "" {
		if r.Remote != "" {
			if _, err := own.run(ctx, "fetch", "--quiet", "--no-write-fetch-head", "--", r.Remote); err != nil {
				notify(msg.Escape(fmt.Sprintf("warning: %s: going on from what was fetched last: %s", r.Name, err)))
			}
		}
		if tip, from = own.commit(ctx, tracking(r, r.Branch)), "from "+r.Remote; tip == "" {
			tip, from = baseCommit(ctx, own, r), "new, from "+r.Base
		}
		if _, err := own.run(ctx, "update-ref", "--create-reflog", "-m", "paddock: for a ticket", ref, tip, ""); err != nil {
			return msg.WithHint(err, "mend that and run the command again, or give the ticket up with paddock destroy "+t.box.ID.String())
		}
	}
	if err := register(t.box.ID, r); err != nil {
		return err
	}
	// A folder gets its name when it is whole, and no sandbox starts while one is lacking.
	if !exists(r.Worktree) {
		partial := t.aside()
		if err := store.RemoveFolder(partial); err != nil {
			return err
		}
		if err := fill(ctx, t.host, r, partial, tip); err != nil {
			return err
		}
		if err := os.MkdirAll(t.place(), 0o755); err != nil {
			return err
		}
		if err := os.Rename(partial, r.Worktree); err != nil {
			return err
		}
	}
	notify(msg.Escape(fmt.Sprintf("%s: branch %s, %s", r.Name, r.Branch, from)))
	return t.setTip(r, tip)
}

// fill makes a repository at dir, with the branch checked out at tip.
func fill(ctx context.Context, h host.Host, r Repo, dir, tip string) error {
	omitted := git.ReadOmitted(h, r.Origin)
	if err := fetchFiles(ctx, h, r, omitted, tip); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	g := repository{host: h, dir: dir + "/.git", tree: dir}
	format, err := Git(ctx, h, r, "rev-parse", "--show-object-format")
	if err != nil {
		return err
	}
	if _, err := g.run(ctx, "init", "--quiet", "--template=", "--object-format="+format); err != nil {
		return err
	}
	if err := git.Borrow(r.GitDir, g.dir); err != nil {
		return err
	}
	refs, err := Git(ctx, h, r, "for-each-ref", "--format=%(objectname) %(refname)", "refs/remotes", "refs/tags", heads+r.Base)
	if err != nil {
		return err
	}
	if err := os.WriteFile(g.dir+"/packed-refs", []byte(strings.TrimPrefix(refs+"\n", "\n")), 0o644); err != nil {
		return err
	}
	settings, err := carried(ctx, h, r)
	if err != nil {
		return err
	}
	steps := [][]string{{"symbolic-ref", "HEAD", heads + r.Branch}, {"update-ref", heads + r.Branch, tip}}
	for _, s := range settings {
		steps = append(steps, []string{"config", "--add", "--", s[0], s[1]})
	}
	for _, s := range omitted.Sparse {
		steps = append(steps, []string{"config", s.Key, s.Value})
	}
	if omitted.Patterns != "" {
		if err := safefs.WriteCache(g.dir+"/info/sparse-checkout", omitted.Patterns); err != nil {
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

// carried returns the settings that a folder gets from the user's repository. None holds a credential.
func carried(ctx context.Context, h host.Host, r Repo) (settings [][2]string, err error) {
	list, err := Git(ctx, h, r, "config", "--list", "--null", "--show-scope")
	for fields := strings.Split(list, "\x00"); len(fields) >= 2; fields = fields[2:] {
		key, value, hasValue := strings.Cut(fields[1], "\n")
		if !hasValue {
			value = "true"
		}
		switch last := key[strings.LastIndexByte(key, '.')+1:]; {
		case fields[0] == "command":
			continue
		// An identity may hang on where the checkout is, and the folder is elsewhere.
		case slices.Contains([]string{"user.name", "user.email", "core.autocrlf", "core.eol"}, key):
		case fields[0] == "local" && key == "core.hookspath":
		case strings.HasPrefix(key, "remote.") && slices.Contains([]string{"url", "pushurl"}, last):
			value = address(r, value)
		case strings.HasPrefix(key, "remote.") && slices.Contains([]string{"fetch", "promisor", "partialclonefilter"}, last):
		default:
			continue
		}
		settings = append(settings, [2]string{key, value})
	}
	if r.Remote != "" {
		for _, branch := range slices.Compact([]string{r.Base, r.Branch}) {
			settings = append(settings, [2]string{"branch." + branch + ".remote", r.Remote}, [2]string{"branch." + branch + ".merge", heads + branch})
		}
	}
	return settings, err
}

// address takes the password out of a remote's URL, and makes a path absolute.
func address(r Repo, url string) string {
	scheme, rest, ok := strings.Cut(url, "://")
	if server, _, _ := strings.Cut(rest, "/"); ok && strings.HasPrefix(strings.ToLower(scheme), "http") {
		return scheme + "://" + rest[strings.LastIndexByte(server, '@')+1:]
	} else if strings.HasPrefix(url, ".") {
		return filepath.Join(r.Origin, url)
	}
	return url
}
