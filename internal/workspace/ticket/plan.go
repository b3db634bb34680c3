package ticket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace"
)

// A Request describes a ticket that the user wants to create or resume.
type Request struct {
	Host  host.Host
	Store store.Store
	// Dir is the user's working directory, and Name is the ticket's name. Sandbox, if set, overrides the sandbox name
	// that is derived from Name.
	Dir, Name, Sandbox string
	// Only, if set, selects some of the included repositories by their directory names.
	Only []string
}

// sandboxName turns a branch's name into a sandbox's.
func sandboxName(branch string) string {
	words := strings.FieldsFunc(branch, func(r rune) bool { return modfile.CheckName("x"+string(r)) != nil })
	name := strings.TrimLeft(strings.Join(words, "-"), "-_.")
	if modfile.CheckName(name) != nil {
		return store.NameFor(branch)
	}
	return name
}

// Plan returns the ID of the ticket's sandbox, and the ticket: either the existing one, or the one that Make should
// create. It changes no repository.
func (q Request) Plan(ctx context.Context) (store.ID, *Ticket, error) {
	id, err := store.ParseID(cmp.Or(q.Sandbox, sandboxName(q.Name)))
	if err != nil {
		return id, nil, err
	}
	root, dirs, rootErr := q.findProject()
	box, err := q.Store.Find(id)
	if err == nil {
		return id, box.Record.Ticket, q.checkSameTicket(box, root)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return id, nil, err
	}
	if rootErr != nil {
		return id, nil, rootErr
	}
	if dirs, err = selectRepos(dirs, q.Only); err != nil {
		return id, nil, err
	}
	foldersDir, err := store.TicketDir(q.Host, id)
	if err != nil {
		return id, nil, msg.WithHint(err, "set XDG_DATA_HOME or PADDOCK_HOME to a directory of your own")
	}
	if left, _ := os.ReadDir(foldersDir); len(left) > 0 {
		return id, nil, msg.WithHint(fmt.Errorf("%s is there already, and belongs to no sandbox", msg.Escape(foldersDir)), "save what you need of it, and remove it")
	}
	t := &Ticket{Name: q.Name, Root: root}
	for _, dir := range dirs {
		if err := addRepo(ctx, q.Host, t, dir, foldersDir, q.Name); err != nil {
			return id, nil, err
		}
	}
	return id, t, nil
}

// findProject returns the root of the user's project and its repositories. It also works from inside the folder of
// another ticket.
func (q Request) findProject() (root string, repos []string, err error) {
	dir := q.Dir
	if who, _ := config.Identify(q.Host, q.Store, dir, ""); who.Ticket != nil {
		dir = who.Ticket.Root
	}
	return config.FindRoot(q.Host, dir)
}

// checkSameTicket returns an error if an existing sandbox with the requested name belongs to different work.
func (q Request) checkSameTicket(box store.Sandbox, root string) error {
	const another = "name another sandbox with -s"
	t := box.Record.Ticket
	if t == nil {
		return msg.WithHint(fmt.Errorf("the sandbox %s belongs to %s, and has no ticket", box.ID, msg.Escape(string(box.Record.Workspace))), another)
	}
	ours := root == t.Root || slices.ContainsFunc(t.Repos, func(r Repo) bool { return r.Origin == root })
	inOtherProject := !ours && (exists(root+"/.git") || exists(root+"/"+config.FileName))
	if t.Name != q.Name || inOtherProject {
		return msg.WithHint(fmt.Errorf("the sandbox %s belongs to the ticket %s of %s", box.ID, msg.Escape(t.Name), msg.Escape(t.Root)), another)
	}
	var has []string
	for _, r := range t.Repos {
		has = append(has, r.Name)
	}
	if asked := slices.Compact(slices.Sorted(slices.Values(q.Only))); len(asked) > 0 && !slices.Equal(asked, slices.Sorted(slices.Values(has))) {
		return msg.WithHint(fmt.Errorf("the ticket %s has %s", msg.Escape(t.Name), msg.Escape(strings.Join(has, ", "))),
			"leave --only out; paddock worktree add REPO -s "+box.ID.String()+" adds one")
	}
	return nil
}

// selectRepos returns the directories whose base names are in only, without duplicates. If only is empty, it returns
// all of them.
func selectRepos(dirs, only []string) ([]string, error) {
	var names, picked []string
	for _, dir := range dirs {
		names = append(names, filepath.Base(dir))
		if (len(only) == 0 || slices.Contains(only, filepath.Base(dir))) && !slices.Contains(picked, dir) {
			picked = append(picked, dir)
		}
	}
	for _, name := range only {
		if !slices.Contains(names, name) {
			return nil, msg.WithHint(fmt.Errorf("--only: there is no repository %q", name), "choose from "+msg.Escape(strings.Join(names, ", ")))
		}
	}
	return picked, nil
}

// PlanAdd returns a sandbox's ticket with one more repository. repo is the name of a repository that the ticket's
// project includes, or a path relative to dir.
func PlanAdd(ctx context.Context, h host.Host, box store.Sandbox, dir, repo string) (*Ticket, error) {
	t, _ := Of(box)
	path := repo
	if !filepath.IsAbs(repo) {
		path = filepath.Join(dir, repo)
	}
	if _, dirs, err := config.FindRoot(h, t.Root); err == nil {
		if picked, err := selectRepos(dirs, []string{repo}); err == nil {
			path = picked[0]
		}
	}
	// If an earlier attempt to add this repository was interrupted, Make only has to finish it.
	if slices.ContainsFunc(t.Repos, func(r Repo) bool { return r.Origin == path && r.Tip == "" }) {
		return &t, nil
	}
	return &t, addRepo(ctx, h, &t, path, filepath.Dir(t.Repos[0].Worktree), t.Name)
}

// addRepo validates the checkout at dir, and adds it to a ticket whose folders are in foldersDir.
func addRepo(ctx context.Context, h host.Host, t *Ticket, dir, foldersDir, branch string) error {
	ws, err := workspace.Find(h, dir)
	if err != nil {
		return err
	}
	r := Repo{Name: filepath.Base(ws.Root), Origin: ws.Root, GitDir: ws.Root + "/.git", Branch: branch}
	r.Worktree = filepath.Join(foldersDir, r.Name)
	if len(ws.GitDirs) > 0 {
		r.GitDir = ws.GitDirs[0]
	}
	_, inTicket := store.TicketAt(h, ws.Root)
	switch info, err := os.Lstat(r.GitDir); {
	case err != nil || !info.IsDir() || ws.Root != ws.Dir:
		return msg.WithHint(fmt.Errorf("%s is not the top of a git repository", msg.Escape(dir)), "start in a repository, or in a directory whose paddock.mod has includes")
	case inTicket || host.Within(r.Origin, foldersDir):
		return msg.WithHint(fmt.Errorf("%s is a ticket's folder, or holds them", msg.Escape(r.Origin)), "name your own checkout, and keep PADDOCK_HOME outside it")
	case strings.ContainsAny(r.Origin+r.GitDir+foldersDir, "\n\uFFFD"): // Invalid UTF-8 also matches U+FFFD.
		return msg.WithHint(fmt.Errorf("git's records cannot hold the path %s", msg.Quote(r.Origin)), "rename it")
	}
	for _, other := range t.Repos {
		if other.GitDir == r.GitDir {
			return msg.WithHint(fmt.Errorf("the ticket has %s already", msg.Escape(other.Origin)), "paddock worktree list shows its repositories")
		}
		if strings.EqualFold(other.Name, r.Name) {
			return msg.WithHint(fmt.Errorf("%s and %s would get the same folder", msg.Escape(other.Origin), msg.Escape(r.Origin)), "rename one of them")
		}
	}
	if exists(r.Worktree) {
		return msg.WithHint(fmt.Errorf("%s is in the way", msg.Escape(r.Worktree)), "move or remove it")
	}
	h = RestrictHost(h, Ticket{Repos: append(slices.Clip(t.Repos), r)})
	if _, err := Git(ctx, h, r, "rev-parse", "--git-dir"); err != nil {
		return msg.WithHint(fmt.Errorf("%s: %w", msg.Escape(r.Origin), err), cmp.Or(msg.Hint(err), "fix that repository"))
	}
	if name, _ := Git(ctx, h, r, "check-ref-format", "--branch", branch); name != branch || branch == "" || branch == "@" {
		return msg.WithHint(fmt.Errorf("%q cannot be the name of a branch", branch), "choose one such as SHOP-12 or feature/search")
	}
	if err := checkNotCheckedOut(ctx, h, r); err != nil {
		return err
	}
	r.Remote, r.Base = findBase(ctx, userRepository(h, r))
	if r.Base == "" {
		return msg.WithHint(fmt.Errorf("%s has no branch to start from", msg.Escape(r.Origin)), "make a first commit there, on a branch")
	}
	t.Repos = append(t.Repos, r)
	return nil
}

// findBase picks the remote and the base branch. The base is the first that exists of: the remote's default branch,
// main, master, and the branch that is checked out.
func findBase(ctx context.Context, userRepo repository) (remote, base string) {
	// Errors are ignored, because each only means that the remote or ref does not exist.
	all, _ := userRepo.run(ctx, "remote")
	if remotes := strings.Fields(all); slices.Contains(remotes, "origin") {
		remote = "origin"
	} else if len(remotes) > 0 {
		remote = remotes[0]
	}
	tracking := "refs/remotes/" + remote + "/"
	usual, _ := userRepo.run(ctx, "symbolic-ref", "--quiet", tracking+"HEAD")
	current, _ := userRepo.run(ctx, "symbolic-ref", "--quiet", "HEAD")
	for _, name := range []string{strings.TrimPrefix(usual, tracking), "main", "master", strings.TrimPrefix(current, branchPrefix)} {
		if name != "" && (userRepo.commit(ctx, tracking+name) != "" || userRepo.commit(ctx, branchPrefix+name) != "") {
			return remote, name
		}
	}
	return remote, ""
}
