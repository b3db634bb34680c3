package history

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

const (
	// outsideOwner is the Owner of the files that come from the user's own agent.
	outsideOwner = "outside"
	// maxOutsideBytes limits what one start takes from outside, all of which is searched for secrets. The next start
	// takes what is left.
	maxOutsideBytes = maxFileSize
)

// errNotVisible reports a conversation that began in the workspace, and may hold what is not the sandbox's to see.
var errNotVisible = errors.New("the sandbox does not see")

// Outside describes the conversations that the user has had with an agent outside any sandbox.
type Outside struct {
	Host        host.Host
	Transcripts agent.Transcripts
	// Args is the agent's whole command line. A conversation whose ID is in it is copied first.
	Args []string
	// Hidden lists the paths, relative to the workspace, that the sandbox does not see.
	Hidden []string
	// Redactor is called at most once, and only if there is something to copy.
	Redactor func() (*secrets.Redactor, error)
}

// ImportOutside copies into a sandbox the conversations that were held in its workspace and the agent's memory of the
// project, without their secrets. It only reads the user's files. Even if it returns an error, it has copied every file
// that it could.
func ImportOutside(st store.Store, box store.Sandbox, gitDirs []string, o Outside) error {
	if o.Transcripts.Pattern == "" {
		return nil
	}
	dir, _, err := o.Host.Resolve(o.Transcripts.OnHost(o.Host))
	var root *os.Root
	if err == nil {
		root, err = os.OpenRoot(dir + "/.") // With the suffix, opening a FIFO fails and does not block.
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("your conversations from outside are not here: %w", err)
	}
	defer root.Close()
	return editHome(box.Dir, func(home *os.Root, idx *index) error {
		idx.identify(st, box, gitDirs)
		imp := &outsideImporter{
			Outside:  o,
			importer: importer{indexedHome: indexedHome{home, idx}, budget: maxOutsideBytes},
			from:     indexedHome{root, &index{Owner: outsideOwner, Workspace: idx.Workspace}},
		}
		imp.filter = imp.redact
		if imp.findProject() {
			imp.importMemory()
			imp.importTranscripts()
		}
		if imp.missed > 0 {
			return fmt.Errorf("%d of your conversations and notes from outside are not here; %w", imp.missed, imp.firstErr)
		}
		return nil
	})
}

// An outsideImporter copies from the directory of the user's own agent.
type outsideImporter struct {
	Outside
	importer
	from indexedHome
	// scheme gives the names that the project's files have in from.
	scheme   agent.PathScheme
	redactor *secrets.Redactor
}

// findProject sets imp.scheme, and reports false if the user's agent does not know the project.
func (imp *outsideImporter) findProject() bool {
	imp.scheme = agent.PathScheme{Workspace: string(imp.Workspace)}
	// A worktree or a ticket has the memory of the user's main checkout.
	if len(imp.Project) == 1 {
		imp.scheme.GitDir = string(imp.Project[0])
	}
	if imp.Transcripts.OwnerFile == "" {
		return true
	}
	for _, f := range imp.list("*/" + imp.Transcripts.OwnerFile) {
		owner, _ := readHead(imp.from.home, f, minHead) // A directory whose owner cannot be read is not this project's.
		if strings.TrimSpace(string(owner)) == imp.scheme.Workspace {
			imp.scheme.Name = path.Dir(f.path)
			return true
		}
	}
	return false
}

// list returns the user's files that match a pattern, newest first.
func (imp *outsideImporter) list(pattern string) []file {
	return newestFirst(imp.from.home, imp.scheme.Expand(pattern))
}

// unseen is like list, but leaves out the files that have not changed since an earlier start dealt with them.
func (imp *outsideImporter) unseen(pattern string) []file {
	return slices.DeleteFunc(imp.list(pattern), func(f file) bool { return imp.Seen[seenKey(imp.from, f)] == f.stamp })
}

// importMemory copies the agent's notes. Two projects can share one directory, as /a/b-c and /a/b/c do with Claude
// Code. Their notes cannot be told apart, so those stay outside.
func (imp *outsideImporter) importMemory() {
	pattern := imp.Transcripts.Memory
	if pattern == "" {
		return
	}
	notes := imp.unseen(pattern)
	if len(notes) == 0 {
		return
	}
	projectDir, _, _ := strings.Cut(pattern, "/")
	isShared := slices.ContainsFunc(imp.list(projectDir+"/*.jsonl"), func(f file) bool {
		dir := startDirectory(imp.from.home, f)
		return dir != "" && !host.Within(imp.scheme.Checkout(), dir) && !host.Within(imp.scheme.Workspace, dir)
	})
	for _, f := range notes {
		if isShared {
			imp.Seen[seenKey(imp.from, f)] = f.stamp
			imp.miss(f, errors.New("the agent keeps another project's notes in the same directory"))
		} else {
			imp.copy(pattern, f)
		}
	}
}

// importTranscripts copies the workspace's conversations: first any that the user asked for, and then the newest.
func (imp *outsideImporter) importTranscripts() {
	t := imp.Transcripts
	files := imp.unseen(t.Pattern)
	command := strings.Join(imp.Args, " ")
	isNamed := func(f file) bool {
		id := idInPath(f.path)
		return id != "" && strings.Contains(command, id)
	}
	if i := slices.IndexFunc(files, isNamed); i > 0 {
		files = slices.Concat(files[i:i+1], files[:i], files[i+1:])
	}
	for _, f := range files {
		if t.OwnerFile == "" && !imp.isVisible(startDirectory(imp.from.home, f)) {
			imp.Seen[seenKey(imp.from, f)] = f.stamp
			continue
		}
		if imp.copy(t.Pattern, f) {
			imp.importAttachments(f)
		}
	}
}

// importAttachments copies the other files of a conversation.
func (imp *outsideImporter) importAttachments(transcript file) {
	id := idInPath(transcript.path)
	if id == "" {
		return
	}
	for _, pattern := range imp.Transcripts.Attachments {
		for _, f := range imp.unseen(path.Join(path.Dir(transcript.path), strings.ReplaceAll(pattern, "<id>", id))) {
			imp.copy(imp.Transcripts.Pattern, f)
			// Only a transcript that counts as unseen leads the next start to its attachments.
			if imp.Seen[seenKey(imp.from, f)] != f.stamp {
				delete(imp.Seen, seenKey(imp.from, transcript))
			}
		}
	}
}

// isVisible reports whether dir is a path in the workspace that the sandbox sees.
func (imp *outsideImporter) isVisible(dir string) bool {
	root := imp.scheme.Workspace
	dir = filepath.Clean(dir)
	isBelow := func(hidden string) bool { return host.Within(filepath.Join(root, hidden), dir) }
	return host.Within(root, dir) && !slices.ContainsFunc(imp.Hidden, isBelow)
}

// checkVisible fails for a transcript that worked in a directory that the sandbox does not see, or that gave a tool a
// secret file. No redactor could find all of such a file: it may be an image, have short lines, or have changed since.
func (imp *outsideImporter) checkVisible(transcript []byte) error {
	dirs := map[string]bool{imp.scheme.Workspace: true}
	for dir := range directoriesIn(transcript) {
		if !dirs[dir] && !imp.isVisible(dir) {
			return fmt.Errorf("it also worked in a directory that %w", errNotVisible)
		}
		dirs[dir] = true
	}
	names := map[string]bool{}
	// These are the agents' names for the argument of a tool that reads or edits, and for a file that the user mentions.
	for _, field := range []string{"file_path", "filePath", "notebook_path", "path", "filename"} {
		for name := range fieldsIn(transcript, field) {
			names[name] = true
		}
	}
	for name := range names {
		for dir := range dirs {
			if imp.isSecretFile(dir, name) {
				return fmt.Errorf("it opened %s, which %w", msg.Clip(name), errNotVisible)
			}
		}
	}
	return nil
}

// isSecretFile reports whether a tool that was given name in dir got a masked file, or a secret that the gate does not
// know: one outside the workspace, or behind a link.
func (imp *outsideImporter) isSecretFile(dir, name string) bool {
	if rest, inHome := strings.CutPrefix(name, "~/"); inHome {
		dir, name = imp.Host.RealHome, rest
	} else if filepath.IsAbs(name) {
		dir = "/"
	}
	name = filepath.Join(dir, name)
	inWorkspace := host.Within(imp.scheme.Workspace, name)
	if inWorkspace && !imp.isVisible(name) {
		return true
	}
	folded := strings.ToLower(name)
	inLoginDir := !inWorkspace && secrets.ByName(filepath.Dir(folded), true, false) == secrets.Hidden
	if !inLoginDir && !secrets.IsDotenv(folded) && secrets.ByFileName(folded) != secrets.Hidden {
		return false
	}
	info, err := os.Lstat(name)
	return err == nil && !info.IsDir() && (!inWorkspace || !info.Mode().IsRegular())
}

// copy imports a file that lies under the placeholder of pattern, and reports whether that worked. The copy keeps its
// date, so that "continue the latest conversation" picks the same one as it would outside.
func (imp *outsideImporter) copy(pattern string, f file) bool {
	target := imp.Transcripts.InHome(imp.scheme.Translate(pattern, f.path, imp.pathScheme()))
	err := imp.importFile(imp.from, f, target, math.MaxInt64)
	if err == nil || errors.Is(err, safefs.ErrTooLarge) || errors.Is(err, errNotVisible) {
		imp.Seen[seenKey(imp.from, f)] = f.stamp
	}
	if err != nil {
		imp.miss(f, err)
	}
	return err == nil
}

// redact returns the content of one of the user's files without its secrets.
func (imp *outsideImporter) redact(name string, content []byte) ([]byte, error) {
	isJSON := strings.HasPrefix(path.Ext(name), ".json")
	if isJSON {
		if err := imp.checkVisible(content); err != nil {
			return nil, err
		}
	}
	if imp.redactor == nil {
		redactor, err := imp.Redactor()
		if err != nil {
			return nil, err
		}
		imp.redactor = redactor
	}
	if isJSON {
		return imp.Transcripts.Adapt(imp.redactor.JSON(content), imp.Args), nil
	}
	return imp.redactor.Text(content), nil
}
