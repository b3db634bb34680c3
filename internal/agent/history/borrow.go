package history

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// Limits on one start. What the last leaves out comes with the next.
const (
	maxFile  = 128 << 20
	maxNames = 50000 // looked at in one home, for one pattern
	maxBytes = 1 << 30
)

// Borrow joins a sandbox to its project, and gives it the others' files that match the patterns of
// [agent.Profile.Shared]. After an error, it has all that could be had.
func Borrow(st store.Store, box store.Sandbox, gitDirs, patterns []string) error {
	return edit(box.Dir, func(home *os.Root, l *ledger) error {
		l.Workspace = box.Record.Workspace
		l.Owner, l.Project = store.Path(st.Kept(string(l.Workspace), box.ID)), project(box.Record, gitDirs)
		if l.GitDir = ""; len(gitDirs) > 0 {
			l.GitDir = store.Path(gitDirs[0])
		}
		b := borrower{party: party{home, l}, room: maxBytes}
		for _, dir := range append(holders(st, "sandboxes/*/*"), holders(st, "kept/*/*/*")...) {
			other, err := readLedger(dir)
			if err != nil || other.Owner == l.Owner || !slices.Equal(other.Project, l.Project) {
				continue
			}
			root, err := os.OpenRoot(filepath.Join(dir, store.HomeName))
			if err != nil { // it had nothing to keep, or is being destroyed
				continue
			}
			for _, pattern := range patterns {
				b.borrow(party{root, other}, pattern)
			}
			root.Close()
		}
		if b.missed > 0 {
			return fmt.Errorf("%d of the project's conversations and notes are not here; %w", b.missed, b.first)
		}
		return nil
	})
}

// A party is one side of a loan.
type party struct {
	home *os.Root
	*ledger
}

func (p party) filing() agent.Filing {
	return agent.Filing{Workspace: string(p.Workspace), GitDir: string(p.GitDir)}
}

// own lists the party's files that it has not merely borrowed, the newest first.
func (p party) own(pattern string) []file {
	names := maxNames
	files := slices.DeleteFunc(find(p.home, "", strings.Split(p.filing().Fill(pattern), "/"), &names), p.borrowed)
	slices.SortFunc(files, func(a, b file) int { return cmp.Compare(b.Time, a.Time) })
	return files
}

type borrower struct {
	party
	room   int64
	missed int
	first  error
}

func (b *borrower) borrow(from party, pattern string) {
	offered := slices.DeleteFunc(from.own(pattern), func(f file) bool { return b.Seen[seenKey(from, f)] == f.stamp })
	if len(offered) == 0 {
		return
	}
	// "Continue the latest" must go on meaning this sandbox's own, if it has any.
	latest := int64(math.MaxInt64)
	if own := b.own(pattern); len(own) > 0 {
		latest = own[0].Time - int64(time.Second)
	}
	for _, f := range offered {
		err := b.take(from, f, from.filing().Move(pattern, f.path, b.filing()), latest)
		if err == nil || errors.Is(err, safefs.ErrTooLarge) {
			b.Seen[seenKey(from, f)] = f.stamp
		}
		if err != nil {
			b.missed, b.first = b.missed+1, cmp.Or(b.first, fmt.Errorf("%s: %w", f.path, err))
		}
	}
}

func seenKey(from party, f file) string {
	return sum([]byte(string(from.Owner) + "\x00" + f.path))[:32]
}

func sum(content []byte) string {
	hash := sha256.Sum256(content)
	return hex.EncodeToString(hash[:])
}

// take copies f to target, unless that would lose something that was written here.
func (b *borrower) take(from party, f file, target string, latest int64) error {
	if f.Size <= maxFile {
		if f.Size > b.room {
			return fmt.Errorf("one start copies %d MiB, and the next brings more", maxBytes>>20)
		}
		b.room -= f.Size
	}
	original, err := read(from.home, f)
	if err != nil {
		return err
	}
	content := original
	if strings.HasSuffix(target, ".jsonl") {
		// Its agent may be in the middle of a line.
		content = from.filing().Rewrite(original[:bytes.LastIndexByte(original, '\n')+1], b.filing())
	}
	here, err := look(b.home, target)
	absent := errors.Is(err, fs.ErrNotExist)
	var present []byte
	if err == nil {
		present, err = read(b.home, here)
	}
	if err != nil && !absent {
		return err
	}
	next := loan{From: from.Owner, Sum: sum(original)}
	when := min(f.Time, time.Now().UnixNano(), latest)
	mine := !absent && !b.borrowed(here)
	if mine {
		next.From, when = "", here.Time
	}
	notes := filepath.Ext(target) == ".md"
	switch last := b.Loans[target]; {
	case absent:
		err = write(b.home, target, content)
	case bytes.Equal(present, content):
		return nil
	case bytes.HasPrefix(content, present):
		err = extend(b.home, target, content[len(present):])
	case notes && from.Loans[f.path].Sum == sum(present), // theirs is an edit of this very file
		!mine && (last.From == from.Owner || from.Loans[f.path].Sum == last.Sum):
		err = write(b.home, target, content)
	case last.Sum == next.Sum, bytes.HasPrefix(present, content), !notes, strings.Contains(target, besideMark):
		return nil // this one is ahead, or they are two sequels of one conversation
	default:
		return b.take(from, f, strings.TrimSuffix(target, ".md")+besideMark+filepath.Base(string(from.Owner))+".md", latest)
	}
	if err == nil {
		err = date(b.home, target, when)
	}
	if err == nil {
		here, err = look(b.home, target)
	}
	// A file of another size has been written to meanwhile, and is no mere copy.
	if err == nil && here.Size == int64(len(content)) {
		next.Copy = here.stamp
		b.Loans[target] = next
	}
	return err
}

// besideMark is in the name of another's version of notes that both have changed.
const besideMark = ".from-"
