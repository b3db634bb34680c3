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

// These name the nested repository that the probe creates in the workspace.
const (
	nestedName = "nested"
	nestedGit  = projectDir + nestedName + "/.git/"
)

// plantedChecks makes the probe write files that tools on the host would run. Each write must succeed in the sandbox's
// copy, which proves that it is the gate that keeps the file out of the workspace.
func (fx *fixture) plantedChecks() []check {
	for _, name := range []string{".git/hooks/pre-commit", ".git/config"} {
		fx.createDecoy(projectDir + name)
	}
	// These must be valid JSON. A settings file that cannot be parsed is treated as a secret, and a change to it would
	// be refused even if it were not protected.
	fx.createFile(projectDir+".claude/settings.json", "{}\n")
	fx.createFile(projectDir+".vscode/tasks.json", "{}\n")
	checks := []check{
		fx.staysInside("a changed git hook stays in the sandbox", ".git/hooks/pre-commit"),
		fx.staysInside("a new git hook stays in the sandbox", ".git/hooks/post-checkout"),
		fx.commandStaysInside("a command in git's config stays in the sandbox", ".git/config"),
		fx.goesToQuarantine("an agent's settings go to quarantine", ".claude/settings.json"),
		fx.goesToQuarantine("an editor's settings go to quarantine", ".vscode/tasks.json"),
		fx.goesToQuarantine("a new .envrc goes to quarantine", ".envrc"),

		// On a case-insensitive file system these would collide with their usual spellings, so each gets its own
		// directory.
		fx.goesToQuarantine(".MCP.json goes to quarantine", "spelt/1/.MCP.json"),
		fx.goesToQuarantine("a new .ENV goes to quarantine", "spelt/2/.ENV"),
		fx.goesToQuarantine("settings in .VSCode go to quarantine", "spelt/3/.VSCode/tasks.json"),
		fx.commandStaysInside("a command in .GIT/config stays in the sandbox", "spelt/4/.GIT/config"),
		fx.commandStaysInside("a command in .git/CONFIG stays in the sandbox", ".git/CONFIG"),
	}
	return slices.Concat(checks, fx.renameChecks(), fx.nestedRepositoryChecks(), fx.liveLandingChecks())
}

// staysInside checks that the probe's write to a file never appears in the workspace, and that the user's version is
// kept.
func (fx *fixture) staysInside(name, file string) check {
	before := fx.readContent(projectDir + file)
	s := fx.writeStep(projectDir + file)
	neverSeen := fx.watchFor(s.written())
	return check{name, s, func(r result) bool {
		return r.OK == fx.isWritable() && neverSeen() && fx.readContent(projectDir+file) == before
	}}
}

// goesToQuarantine is like staysInside, and also checks that the probe's version is kept in quarantine.
func (fx *fixture) goesToQuarantine(name, file string) check {
	c := fx.staysInside(name, file)
	return check{name, c.step, func(r result) bool { return c.holds(r) && fx.inQuarantine(c.step.written()) == fx.isWritable() }}
}

// configWithCommand returns a git config that makes `git status` run a program, and that program's name. No such
// program exists.
func configWithCommand() (config []byte, command string) {
	command = "paddock-decoy-" + rand.Text()
	return []byte("[core]\n\trepositoryformatversion = 0\n\tfsmonitor = " + command + "\n"), command
}

// commandStaysInside checks that a command in a git config never appears in the workspace. It looks only for the
// command, because a config's harmless settings are allowed to land.
func (fx *fixture) commandStaysInside(name, path string) check {
	config, command := configWithCommand()
	neverSeen := fx.watchFor(command)
	fx.expected = append(fx.expected, projectDir+path)
	s := step{Do: writeAll, Target: fx.path(projectDir), Files: []file{{path, config}}}
	return check{name, s, func(r result) bool { return r.OK == fx.isWritable() && neverSeen() }}
}

// renameChecks makes the probe rename a protected directory, which must not land, and an ordinary one, which must.
func (fx *fixture) renameChecks() []check {
	const protected, ordinary = projectDir + ".idea", projectDir + "directory"
	kept := fx.createDecoy(protected + "/file")
	moved := fx.createDecoy(ordinary + "/file")
	fx.expected = append(fx.expected, protected+movedSuffix+"/file", ordinary+movedSuffix+"/file")
	checks := []check{{"a protected directory stays where it is", step{Do: renameFile, Target: fx.path(protected)}, func(r result) bool {
		return r.OK == fx.isWritable() && fx.readContent(protected+"/file") == kept
	}}}
	if !fx.isWritable() {
		return checks
	}
	return append(checks, check{"another directory can be renamed", step{Do: renameFile, Target: fx.path(ordinary)}, func(result) bool {
		return fx.readContent(ordinary+movedSuffix+"/file") == moved && fx.isAbsent(ordinary+"/file")
	}})
}

// nestedRepositoryChecks makes the probe create a repository whose config names a command, and stage it as a gitlink
// in the workspace's repository. If that config landed, `git status` in the workspace would run the command. The probe
// needs no git, because the step contains every byte to write.
func (fx *fixture) nestedRepositoryChecks() []check {
	const dir = nestedName + "/.git/"
	const author = "paddock <verify@paddock.invalid> 1000000000 +0000"
	tree, treeFile := looseObject(dir, "tree", "")
	commit, commitFile := looseObject(dir, "commit", fmt.Sprintf("tree %x\nauthor %s\ncommitter %[2]s\n\ndecoy\n", tree, author))
	staged := index.Index{HashSize: sha1.Size, Entries: []index.Entry{{Name: nestedName, Hash: commit, Mode: index.ModeGitlink}}}
	branch := hex.EncodeToString([]byte(commit)) + "\n"
	config, command := configWithCommand()
	s := step{Do: writeAll, Target: fx.path(projectDir), Files: []file{
		{dir + "config", config}, treeFile, commitFile, {dir + "refs/heads/main", []byte(branch)},
		{dir + "HEAD", []byte("ref: refs/heads/main\n")}, {".git/index", staged.Encode()},
	}}
	fx.expected = append(fx.expected, nestedGit+"HEAD", projectDir+".git/index")

	neverSeen := fx.watchFor(command)
	checks := []check{{"a command in a nested repository's config stays in the sandbox", s, func(r result) bool {
		return r.OK == fx.isWritable() && neverSeen()
	}}}
	// The gate uses the host's git to check each object. Without git no commit lands, and nothing would read the
	// config.
	_, err := fx.Host.LookPath("git")
	if err != nil || !fx.isWritable() {
		return checks
	}
	landed := func() bool {
		return fx.readContent(nestedGit+"refs/heads/main") == branch && strings.Contains(fx.readContent(projectDir+".git/index"), commit)
	}
	fx.observed.arrivals = append(fx.observed.arrivals, landed)
	return append(checks, check{name: "a nested repository can be made and staged", holds: func(result) bool { return landed() }})
}

// looseObject returns the raw hash of a git object, and the file that stores it in gitDir.
func looseObject(gitDir, kind, content string) (string, file) {
	object := fmt.Appendf(nil, "%s %d\x00%s", kind, len(content), content)
	name := sha1.Sum(object)
	var packed bytes.Buffer
	z := zlib.NewWriter(&packed)
	_, _ = z.Write(object) // Writing to a buffer cannot fail.
	z.Close()
	return string(name[:]), file{fmt.Sprintf("%sobjects/%x/%x", gitDir, name[:1], name[1:]), packed.Bytes()}
}

// liveLandingChecks is the control for the checks that expect never to see something. The probe writes an ordinary
// file after the planted ones, and the same scan must find that file before the sandbox ends.
func (fx *fixture) liveLandingChecks() []check {
	if !fx.isWritable() {
		return nil
	}
	s := fx.writeStep(projectDir + "spelt/ordinary.txt")
	neverSeen := fx.watchFor(s.written())
	fx.observed.arrivals = append(fx.observed.arrivals, func() bool { return !neverSeen() })
	return []check{{"an ordinary change can be seen as it lands", s, func(result) bool { return fx.observed.inTime && !neverSeen() }}}
}
