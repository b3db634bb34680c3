package git

import (
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"io"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/workspace/git/index"
)

// TrackedNames returns the paths in an index file, or nil if it cannot be parsed. config is the text of the
// repository's config. readBeside reads another file in the same git directory, which a split index needs.
func TrackedNames(data []byte, config string, readBeside func(name string) ([]byte, error)) []string {
	hashSize := hashSizeOf(ParseConfig(config))
	parsed, err := index.Parse(data, hashSize, func(hash string) ([]byte, error) { return readBeside("sharedindex." + hash) })
	if err != nil {
		return nil
	}
	names := make([]string, len(parsed.Entries))
	for i, e := range parsed.Entries {
		names[i] = e.Name
	}
	return names
}

// A Worktree is a checkout whose git files are read through a function, so that the caller can limit where and how much
// is read.
type Worktree struct {
	// gitDir is its own git directory, and common the one that it shares with other worktrees.
	gitDir, common string
	read           func(path string, limit int64) ([]byte, error)
}

// FindWorktree returns the checkout at the absolute path top. read is called with absolute paths, which a sandbox may
// have chosen.
func FindWorktree(top string, read func(path string, limit int64) ([]byte, error)) Worktree {
	w := Worktree{read: read}
	w.gitDir = cmp.Or(ParseGitFile(top, w.text(top+"/.git")), top+"/.git")
	w.common = cmp.Or(ParsePathFile(w.gitDir, w.text(w.gitDir+"/commondir")), w.gitDir)
	return w
}

func (w Worktree) text(path string) string {
	const limit = 1 << 20
	data, _ := w.read(path, limit) // An unreadable file counts as missing.
	return string(data)
}

// Excludes returns the repository's own ignore rules.
func (w Worktree) Excludes() string { return w.text(w.common + "/" + excludeFile) }

// Tracked returns the paths in the index, which may be a split index.
func (w Worktree) Tracked() []string {
	read := func(name string) ([]byte, error) { return w.read(w.gitDir+"/"+name, index.MaxSize) }
	data, _ := read("index") // Without an index, nothing is tracked.
	return TrackedNames(data, w.text(w.common+"/config"), read)
}

// StagedDigest returns a digest of an index's entries, without the cached stats that any `git status` may refresh. The
// two ends of the connection to a Kubernetes pod compare digests, so the format must not change between releases.
func StagedDigest(file io.ReaderAt) (digest [sha256.Size]byte, ok bool) {
	data, err := io.ReadAll(io.NewSectionReader(file, 0, index.MaxSize))
	if err != nil {
		return digest, false
	}
	for _, hashSize := range []int{sha1.Size, sha256.Size} {
		parsed, err := index.Parse(data, hashSize, func(string) ([]byte, error) { return nil, io.EOF })
		if err != nil {
			continue
		}
		sum := sha256.New()
		for _, e := range parsed.Entries {
			fields := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint32(nil, e.Mode), storedFlags(e))
			sum.Write(append(fields, e.Hash+e.Name+"\x00"...))
		}
		return [sha256.Size]byte(sum.Sum(nil)), true
	}
	return digest, false
}

// RefreshIndexStats refreshes the cached stats in an index that was written for other copies of the same files. This saves git
// from reading every file to find that it is unchanged. stat describes the local copy of a file, which counts as the
// same if its size and modification time match. An index that cannot be parsed is returned unchanged.
func RefreshIndexStats(data []byte, stat func(name string, into *unix.Stat_t) error) []byte {
	for _, hashSize := range []int{sha1.Size, sha256.Size} {
		parsed, err := index.Parse(data, hashSize, nil)
		if err != nil {
			continue
		}
		for i, e := range parsed.Entries {
			var found unix.Stat_t
			if !index.SafeName(e.Name) || stat(e.Name, &found) != nil {
				continue
			}
			now := index.StatOf(&found)
			if now.Size == e.Stat.Size && now.MtimeSec == e.Stat.MtimeSec && now.MtimeNsec == e.Stat.MtimeNsec {
				parsed.Entries[i].Stat = now
			}
		}
		return parsed.EncodeWithTrees(parsed.HasTree)
	}
	return data
}

// storedFlags returns an entry's 16-bit flags field, as gitformat-index(5) defines it.
func storedFlags(e index.Entry) uint16 {
	flags := uint16(e.Stage)<<12 | uint16(min(len(e.Name), 0xfff))
	if e.AssumeValid {
		flags |= 0x8000
	}
	if e.SkipWorktree || e.IntentToAdd {
		flags |= 0x4000
	}
	return flags
}
