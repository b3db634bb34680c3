// Package git contains everything that paddock knows about git's files. Start with [Mirror], and then follow one
// pass through run.go, visit.go and pair.go.
//
// A sandbox has its own copy of each git directory, so every git command works there. The Mirror syncs changes
// between that copy and the user's git directory. Toward the user it passes only data, which it parses and writes
// again itself: objects, refs, the index, the state of a merge or rebase, and a few settings. So it is safe to run git
// on the host at any moment. Every change is first written to an undo log, which [ReadHistory] reads.
//
// # Terms
//
// Git's own terms, such as gitfile, working tree and reflog, are used as in gitglossary(7). In addition:
//
//   - The copy is the sandbox's version of a directory. A side is either the user's version or the copy.
//   - In a merge, ours is the user's value, and theirs is the sandbox's. The base is the value that both sides had
//     when they were last in sync.
//   - Inward is from the user to the sandbox, and outward is the reverse. A change lands when it is applied outward.
//   - To seed a copy is to create it from the user's git directory.
//   - To lend an object store is to mount it read-only in the sandbox.
//   - The common directory is the git directory that has the objects and refs which all worktrees share.
//   - A stamp is a value that changes whenever a file does. It is computed from stat, without reading the file.
//   - A segment is the directory that holds the undo log of one checkpoint.
//
// # Files
//
// The Mirror and its passes:
//
//   - mirror.go and options.go are the API. run.go is one pass, visit.go finds the git directories, and pair.go syncs one.
//   - scan.go detects what has changed, and locator.go maps a host path to each side.
//   - state.go is what the Mirror remembers, in the file format of rows.go.
//   - seed.go creates a copy. gitdirs.go creates, moves and removes the user's git directories. gitfile.go syncs gitfiles.
//
// What is synced:
//
//   - Refs: refmerge.go decides and refapply.go acts, through refstore.go, refupdate.go and reflog.go.
//     See also fetchhead.go and shallow.go.
//   - The index: indexmerge.go and indexfile.go. hide.go keeps the user's next commit from reverting a quarantined file.
//   - Objects, outward: objects.go and packs.go, which are checked by fsck.go. objectstore.go runs git.
//   - Objects, inward: lend.go and alternates.go.
//   - Settings: settings.go merges them, and settingpolicy.go decides which may land. See also hooks.go and exclude.go.
//   - A merge or rebase in progress: operation.go, which uses smallfile.go.
//
// Undo: undolog.go writes the log, history.go reads it, and undo.go and undocontent.go revert it.
//
// Questions that the gate asks:
//
//   - protected.go: which files in the workspace would git run?
//   - query.go and provenance.go: is this content tracked, and did the user write it?
//   - pending.go: what has not landed yet?
//   - bare.go and harmless.go: may this file land in a bare repository that is not named .git?
//
// Helpers that need no Mirror:
//
//   - sandboxconfig.go configures git in the sandbox, and credentials.go removes secrets from settings.
//   - clone.go, reserve.go and omitted.go support tickets.
//   - linkeddir.go follows a gitfile safely, tracked.go reads an index, and filekinds.go classifies git's files by path.
//
// Formats: config.go and refformat.go, and the packages index, reftable and ignore.
//
// File access: dirhandle.go, lock.go and copyfile.go. util.go has small helpers for strings, paths and errors.
package git
