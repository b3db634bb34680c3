package git

import (
	"bufio"
	"compress/zlib"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// maxObjectSize bounds a loose object once it is inflated, and maxPackSize a pack or a file of Git LFS.
	maxObjectSize = 4 << 30
	maxPackSize   = 64 << 30
	lfsDir        = "lfs/objects"
)

var (
	// errIncomplete is also met while git inside repacks, so it calls for another try.
	errIncomplete = errors.New("it names an object that is missing, damaged or of the wrong kind")
	errDamaged    = errors.New("its content does not match its name")
)

// objects returns the user's object store.
func (p *pair) objects() *objectStore {
	return newObjectStore(p.ctx, p.opts.Host, p.opts.StateDir, p.common.path, p.common.userSettings())
}

// require lands the sandbox's objects. It returns the kind of each wanted one that the user then has, with all that it leads to.
func (p *pair) require(wanted []string) (map[string]string, error) {
	slices.Sort(wanted)
	wanted = slices.Compact(wanted)
	if len(wanted) == 0 {
		return nil, nil
	}
	known, err := p.userTips("")
	if err != nil {
		return nil, err
	}
	store := p.common
	// Each step tries harder. The user may have pruned what once landed, or the objects may be another repository's.
	steps := []func() error{store.landObjects, store.landObjectsAgain, func() error { return store.landBorrowed(wanted, known) }}
	kinds := map[string]string{}
	for _, step := range steps {
		if err := step(); err != nil {
			return nil, err
		}
		found, err := p.objects().lookUp(wanted)
		if err != nil {
			return nil, err
		}
		var linked []string
		for hash, info := range found {
			if info.kind == "blob" {
				kinds[hash] = info.kind
			} else {
				linked = append(linked, hash)
			}
		}
		for hash := range p.objects().connected(linked, known) {
			kinds[hash] = found[hash].kind
		}
		wanted = slices.DeleteFunc(wanted, func(hash string) bool { return kinds[hash] != "" })
		if len(wanted) == 0 {
			break
		}
	}
	return kinds, p.ctx.Err()
}

// userTips returns the objects that the user's shared refs point to, of those whose names have a prefix.
func (p *pair) userTips(prefix string) ([]string, error) {
	refs, err := p.common.userRefs()
	if err != nil {
		return nil, err
	}
	return refs.tips(prefix), nil
}

// landObjects gives the user every sound object in the sandbox's own store. An object that no ref names does nothing.
func (p *pair) landObjects() error {
	return firstError(p.landPacks(), p.landLoose(), p.landLFS())
}

func (p *pair) landObjectsAgain() error {
	delete(p.present, p.path)
	// A pack is indexed again only when the user's packs have changed, so a broken ref cannot keep git busy.
	if stamp := p.user.stampOf("objects/pack"); stamp != p.record.get(tableFacts, "packs") {
		p.record.clear(tablePacks)
		defer func() { p.record.set(tableFacts, "packs", p.user.stampOf("objects/pack")) }()
	}
	return p.landObjects()
}

func looseName(hash string) string { return "objects/" + hash[:2] + "/" + hash[2:] }

func (p *pair) landLoose() error {
	if p.present[p.path] == nil {
		p.present[p.path] = map[string]bool{}
	}
	present := p.present[p.path]
	dirs, err := p.copy.list("objects")
	if err != nil {
		return err
	}
	var hashes []string
	for _, dir := range dirs {
		if !isHexHash(dir, 1) {
			continue
		}
		names, err := p.copy.list("objects/" + dir)
		if err != nil {
			return err
		}
		for _, name := range names {
			if isHexHash(dir+name, p.hashSize()) && !present[dir+name] && len(hashes) < maxFolderNames {
				hashes = append(hashes, dir+name)
			}
		}
	}
	found, err := p.objects().lookUp(hashes)
	if err != nil {
		return err
	}
	fresh := slices.DeleteFunc(slices.Clone(hashes), func(hash string) bool { return found[hash].kind != "" || p.user.has(looseName(hash)) })
	if len(fresh) > 0 {
		if err := p.receiveLoose(fresh); err != nil {
			return err
		}
	}
	for _, hash := range hashes {
		present[hash] = true
	}
	return nil
}

// incomingDir returns a name for a temporary store among the user's objects. Git's own pruning knows such names.
func incomingDir() string { return "objects/tmp_objdir-paddock-" + rand.Text() }

// receiveLoose copies loose objects to a temporary store, and moves in those that are well formed.
func (p *pair) receiveLoose(hashes []string) (err error) {
	temporary := incomingDir()
	defer func() { err = errors.Join(err, p.user.removeAll(temporary)) }()
	staged := func(hash string) string { return temporary + strings.TrimPrefix(looseName(hash), "objects") }
	deflater, _ := zlib.NewWriterLevel(nil, zlib.BestSpeed)
	onlyBlobs := true
	for _, hash := range hashes {
		// The object is deflated anew, so that git reads just the bytes that were checked.
		err := p.landChecked(looseName(hash), staged(hash), func(w io.Writer, r io.Reader) error {
			deflater.Reset(w)
			kind, err := inflateObject(deflater, r, hash)
			onlyBlobs = onlyBlobs && kind == "blob"
			return errors.Join(err, deflater.Close())
		})
		if err := firstError(err, p.ctx.Err()); err != nil {
			return err
		}
	}
	var faults map[string]string
	if !onlyBlobs && p.user.hasDir(temporary) {
		incoming := p.objects()
		incoming.dir = p.path + "/" + temporary
		// A clone from the same disk takes loose objects as they are.
		if faults, err = incoming.malformed(p.record.get(tableFacts, "made") != ""); err != nil {
			return err
		}
	}
	for _, hash := range hashes {
		if faults[hash] != "" {
			p.say("%s/%s did not land: %.200s", p.shown(), looseName(hash), faults[hash])
		} else if err := p.user.rename(staged(hash), p.user.folder, looseName(hash)); err != nil && !isAbsent(err) {
			return err
		}
	}
	return nil
}

// landChecked copies a file that is named by its content to the user, as newName. One that is damaged or has gone is passed over.
func (p *pair) landChecked(name, newName string, check func(io.Writer, io.Reader) error) error {
	file, st, err := p.copy.open(name, unix.O_RDONLY, 0)
	if err != nil {
		return nil // A ref that needs it will not land.
	}
	defer file.Close()
	err = p.user.create(newName, 0o444, func(w io.Writer) error {
		buffered := bufio.NewWriter(w)
		return errors.Join(check(buffered, io.LimitReader(file, min(st.Size, maxPackSize))), buffered.Flush())
	})
	var failure unix.Errno
	if err != nil && !errors.As(err, &failure) {
		p.say("%s/%s did not land: %v", p.shown(), name, errDamaged)
		return nil
	}
	return err
}

// inflateObject writes a loose object's header and content to w, and returns its kind. It fails unless they have the given hash.
func inflateObject(w io.Writer, deflated io.Reader, hash string) (kind string, _ error) {
	inflater, err := zlib.NewReader(deflated)
	if err != nil {
		return "", err
	}
	content := bufio.NewReaderSize(inflater, 64)
	header, err := content.ReadSlice(0)
	if err != nil {
		return "", err
	}
	kind, digits, _ := strings.Cut(string(header[:len(header)-1]), " ")
	size, err := strconv.ParseUint(digits, 10, 63)
	if err != nil || size > maxObjectSize || digits != strconv.FormatUint(size, 10) || !slices.Contains([]string{"blob", "tree", "commit", "tag"}, kind) {
		return "", errDamaged
	}
	sum := newObjectHash(len(hash) / 2)
	both := io.MultiWriter(w, sum)
	if _, err := both.Write(header); err != nil {
		return "", err
	}
	if _, err := io.CopyN(both, content, int64(size)); err != nil {
		return "", err
	}
	if hex.EncodeToString(sum.Sum(nil)) != hash {
		return "", errDamaged
	}
	return kind, nil
}

func (p *pair) landLFS() error {
	return p.copy.walk(lfsDir, func(name string, st *unix.Stat_t) error {
		hash := path.Base(name)
		if !isFileStat(st) || !isHexHash(hash, sha256.Size) || name != path.Join(lfsDir, hash[:2], hash[2:4], hash) || p.user.has(name) {
			return nil
		}
		return p.landChecked(name, name, func(w io.Writer, r io.Reader) error {
			sum := sha256.New()
			if _, err := io.Copy(io.MultiWriter(w, sum), r); err != nil {
				return err
			}
			if hex.EncodeToString(sum.Sum(nil)) != hash {
				return errDamaged
			}
			return nil
		})
	})
}

func (p *pair) landPacks() error {
	names, err := p.copy.list("objects/pack")
	if err != nil {
		return err
	}
	for name := range p.record.tables[tablePacks] {
		if _, there := slices.BinarySearch(names, name); !there {
			p.record.set(tablePacks, name, "")
		}
	}
	for _, name := range names {
		stem, isPack := strings.CutSuffix("objects/pack/"+name, ".pack")
		// Git writes the index last.
		if !isPack || name[0] == '.' || p.record.get(tablePacks, name) != "" || !p.copy.has(stem+".idx") {
			continue
		}
		if !p.user.has(stem + ".idx") {
			if err := p.landPack(stem); p.ctx.Err() != nil {
				return p.ctx.Err()
			} else if err != nil {
				p.say("%s/%s.pack did not land: %v", p.shown(), stem, err)
			}
		}
		p.record.set(tablePacks, name, "seen")
	}
	return nil
}

func (p *pair) landPack(stem string) error {
	file, _, err := p.copy.open(stem+".pack", unix.O_RDONLY, 0)
	if isAbsent(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	promised := p.objects().partial && p.copy.has(stem+".promisor")
	return p.receivePack(nil, promised, func(incoming *objectStore) error {
		if _, err := incoming.whole().run(io.LimitReader(file, maxPackSize), "index-pack", "--stdin"); err != nil {
			return err
		}
		return p.checkPack(incoming)
	})
}

// checkPack fails if a temporary store holds a malformed object that the user does not have already.
func (p *pair) checkPack(incoming *objectStore) error {
	if err := p.user.remove(relativeTo(p.path, incoming.dir) + "/info/alternates"); err != nil {
		return err
	}
	faults, err := incoming.malformed(true)
	if err != nil {
		return err
	}
	known, err := p.objects().lookUp(sortedKeys(faults))
	for _, hash := range sortedKeys(faults) {
		if known[hash].kind == "" {
			return fmt.Errorf("its object %s is malformed: %.200s", hash, faults[hash])
		}
	}
	return err
}

// landBorrowed packs what a repository takes from another of the user's, as a local clone does from a lent store.
func (p *pair) landBorrowed(wanted, known []string) error {
	stores := p.borrowedStores()
	if len(stores) == 0 {
		return nil
	}
	err := p.receivePack(stores, false, func(incoming *objectStore) error {
		found, err := incoming.lookUp(wanted)
		if err != nil {
			return err
		}
		sound := sortedKeys(incoming.connected(sortedKeys(found), known))
		if len(sound) > 0 {
			_, err = incoming.run(revisions(sound, known), "pack-objects", "--revs", "-q", "--non-empty", "--delta-base-offset", incoming.dir+"/pack/pack")
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("copying the objects that it borrows: %w", err)
	}
	return nil
}

// receivePack has git write a pack in a temporary store, which also sees the user's and others, and then moves that in.
func (p *pair) receivePack(others []string, promised bool, write func(incoming *objectStore) error) (err error) {
	temporary := incomingDir()
	defer func() { err = errors.Join(err, p.user.removeAll(temporary)) }()
	alternates := joinLines(append([]string{".."}, others...))
	if err := firstError(p.user.mkdir(temporary+"/pack"), p.user.write(temporary+"/info/alternates", alternates)); err != nil {
		return err
	}
	incoming := p.objects()
	incoming.dir = p.path + "/" + temporary
	if err := write(incoming); err != nil {
		return err
	}
	names, err := p.user.list(temporary + "/pack")
	for _, name := range names {
		stem, isIndex := strings.CutSuffix("/pack/"+name, ".idx")
		if !isIndex || p.user.has("objects"+stem+".idx") {
			continue
		}
		if promised {
			err = p.user.write("objects"+stem+".promisor", "")
		}
		for _, extension := range []string{".pack", ".idx"} {
			if err == nil {
				err = p.user.rename(temporary+stem+extension, p.user.folder, "objects"+stem+extension)
			}
		}
	}
	return err
}
