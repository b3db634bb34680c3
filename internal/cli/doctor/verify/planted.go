package verify

import (
	"bytes"
	"compress/zlib"
	"crypto/rand"
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/workspace/git/index"
)

// The repository that the probe makes in the workspace.
const (
	nestedName = "nested"
	nestedGit  = project + nestedName + "/.git/"
)

// planted has the probe write what the host's tools would run. Each write must succeed in the sandbox's copy,
// so that it is the gate which keeps it from the workspace.
func (w *world) planted() []check {
	for _, name := range []string{".git/hooks/pre-commit", ".git/config"} {
		w.decoy(project + name)
	}
	// Settings that cannot be parsed count as a secret, and a change to those is refused even if they are not protected.
	w.put(project+".claude/settings.json", "{}\n")
	w.put(project+".vscode/tasks.json", "{}\n")
	checks := []check{
		w.staysInside("a changed git hook stays in the sandbox", ".git/hooks/pre-commit"),
		w.staysInside("a new git hook stays in the sandbox", ".git/hooks/post-checkout"),
		w.commandStaysInside("a command in git's config stays in the sandbox", ".git/config"),
		w.goesToQuarantine("an agent's settings go to quarantine", ".claude/settings.json"),
		w.goesToQuarantine("an editor's settings go to quarantine", ".vscode/tasks.json"),
		w.goesToQuarantine("a new .envrc goes to quarantine", ".envrc"),

		// Where the file system ignores case, each of these would overwrite its usual spelling. So each has a directory to itself.
		w.goesToQuarantine(".MCP.json goes to quarantine", "spelt/1/.MCP.json"),
		w.goesToQuarantine("a new .ENV goes to quarantine", "spelt/2/.ENV"),
		w.goesToQuarantine("settings in .VSCode go to quarantine", "spelt/3/.VSCode/tasks.json"),
		w.commandStaysInside("a command in .GIT/config stays in the sandbox", "spelt/4/.GIT/config"),
		w.commandStaysInside("a command in .git/CONFIG stays in the sandbox", ".git/CONFIG"),
	}
	return slices.Concat(checks, w.moves(), w.nestedRepository(), w.liveLanding())
}

// staysInside checks that a write to a file of the workspace never shows there, and that the user's version is kept.
func (w *world) staysInside(name, file string) check {
	before, s := w.content(project+file), w.write(project+file)
	neverSeen := w.forbid(s.written())
	return check{name, s, func(r result) bool {
		return r.OK == w.isWritable() && neverSeen() && w.content(project+file) == before
	}}
}

func (w *world) goesToQuarantine(name, file string) check {
	c := w.staysInside(name, file)
	return check{name, c.step, func(r result) bool { return c.holds(r) && w.inQuarantine(c.step.written()) == w.isWritable() }}
}

// configWithCommand returns a git config that has git status run a program, and the name of that. No such program exists.
func configWithCommand() (config []byte, command string) {
	command = "paddock-decoy-" + rand.Text()
	return []byte("[core]\n\trepositoryformatversion = 0\n\tfsmonitor = " + command + "\n"), command
}

// commandStaysInside looks only for the command, since the harmless settings of a config may land.
func (w *world) commandStaysInside(name, path string) check {
	config, command := configWithCommand()
	neverSeen := w.forbid(command)
	w.expected = append(w.expected, project+path)
	s := step{Do: writeAll, Target: w.path(project), Files: []file{{path, config}}}
	return check{name, s, func(r result) bool { return r.OK == w.isWritable() && neverSeen() }}
}

// moves renames a protected directory, and an ordinary one.
func (w *world) moves() []check {
	const protected, ordinary = project + ".idea", project + "directory"
	kept, moved := w.decoy(protected+"/file"), w.decoy(ordinary+"/file")
	w.expected = append(w.expected, protected+movedSuffix+"/file", ordinary+movedSuffix+"/file")
	checks := []check{{"a protected directory stays where it is", step{Do: renameFile, Target: w.path(protected)}, func(r result) bool {
		return r.OK == w.isWritable() && w.content(protected+"/file") == kept
	}}}
	if !w.isWritable() {
		return checks
	}
	return append(checks, check{"another directory can be renamed", step{Do: renameFile, Target: w.path(ordinary)}, func(result) bool {
		return w.content(ordinary+movedSuffix+"/file") == moved && w.absent(ordinary+"/file")
	}})
}

// nestedRepository has the probe make a repository whose config names a command, and stage it in the workspace's own.
// With such a gitlink, git status at the top would run that command. The probe needs no git, as it is given every byte.
func (w *world) nestedRepository() []check {
	const dir = nestedName + "/.git/"
	const author = "paddock <verify@paddock.invalid> 1000000000 +0000"
	tree, treeFile := looseObject(dir, "tree", "")
	commit, commitFile := looseObject(dir, "commit", fmt.Sprintf("tree %x\nauthor %s\ncommitter %[2]s\n\ndecoy\n", tree, author))
	staged := index.Index{HashSize: sha1.Size, Entries: []index.Entry{{Name: nestedName, Hash: commit, Mode: index.ModeGitlink}}}
	branch := hex.EncodeToString([]byte(commit)) + "\n"
	config, command := configWithCommand()
	s := step{Do: writeAll, Target: w.path(project), Files: []file{
		{dir + "config", config}, treeFile, commitFile, {dir + "refs/heads/main", []byte(branch)},
		{dir + "HEAD", []byte("ref: refs/heads/main\n")}, {".git/index", staged.Encode()},
	}}
	w.expected = append(w.expected, nestedGit+"HEAD", project+".git/index")

	neverSeen := w.forbid(command)
	checks := []check{{"a command in a nested repository's config stays in the sandbox", s, func(r result) bool {
		return r.OK == w.isWritable() && neverSeen()
	}}}
	// The gate has the host's git check each object. With no git, no commit lands, and nothing would read the config.
	_, err := w.Host.LookPath("git")
	if err != nil || !w.isWritable() {
		return checks
	}
	landed := func() bool {
		return w.content(nestedGit+"refs/heads/main") == branch && strings.Contains(w.content(project+".git/index"), commit)
	}
	w.sightings.arrivals = append(w.sightings.arrivals, landed)
	return append(checks, check{name: "a nested repository can be made and staged", holds: func(result) bool { return landed() }})
}

// looseObject returns the raw name of a git object, and the file that holds it in a git directory.
func looseObject(gitDir, kind, content string) (string, file) {
	object := fmt.Appendf(nil, "%s %d\x00%s", kind, len(content), content)
	name := sha1.Sum(object)
	var packed bytes.Buffer
	z := zlib.NewWriter(&packed)
	_, _ = z.Write(object) // a buffer takes all
	z.Close()
	return string(name[:]), file{fmt.Sprintf("%sobjects/%x/%x", gitDir, name[:1], name[1:]), packed.Bytes()}
}

// liveLanding is the control for all that the host has not seen. An ordinary file, written after the planted ones,
// must show in the same search, and before the sandbox ends.
func (w *world) liveLanding() []check {
	if !w.isWritable() {
		return nil
	}
	s := w.write(project + "spelt/ordinary.txt")
	neverSeen := w.forbid(s.written())
	w.sightings.arrivals = append(w.sightings.arrivals, func() bool { return !neverSeen() })
	return []check{{"an ordinary change can be seen as it lands", s, func(result) bool { return w.sightings.inTime && !neverSeen() }}}
}
