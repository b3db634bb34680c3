package checkpoint

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	// A list ends after one path in listSpan, chosen by its name, so that a change rewrites only its own list.
	listSpan = 1024
	// Past maxSyncs new files, one sync of the file system is quicker than one for each.
	maxSyncs = 32
	// When more than pruneAt checkpoints without a name have one reason, all but the newest pruneTo go.
	pruneAt, pruneTo = 30, 20
	blockSize        = 64 << 10
	cacheFile        = "/stamps-1"
)

func (s *Store) contentPath(sum digest) string {
	name := hex.EncodeToString(sum[:])
	return s.dir + "/content/" + name[:2] + "/" + name[2:]
}

// A batch is the content that one checkpoint adds. It gets its lasting names only once it is on the disk.
type batch struct {
	store *Store
	// afterCrash says that an earlier batch was cut short, and may have left content that nothing names.
	afterCrash bool
	mu         sync.Mutex
	fresh      map[digest]string
}

func (s *Store) newBatch() (*batch, error) {
	_, err := os.Lstat(s.dir + "/new")
	b := &batch{store: s, afterCrash: err == nil, fresh: map[digest]string{}}
	return b, errors.Join(os.RemoveAll(s.dir+"/new"), os.Mkdir(s.dir+"/new", 0o700))
}

func (b *batch) has(sum digest, size int64) bool {
	info, err := os.Lstat(b.store.contentPath(sum))
	return err == nil && info.Size() == size
}

// put stores up to size bytes. It hashes what it stores, since the source may be changing.
func (b *batch) put(src io.Reader, size int64) (sum digest, n int64, err error) {
	out, err := os.CreateTemp(b.store.dir+"/new", "")
	if err != nil {
		return sum, 0, err
	}
	if file, ok := src.(*os.File); ok && clone(out, file) {
		if sum, n, err = pour(nil, out, size); err == nil {
			err = out.Truncate(n)
		}
	} else {
		sum, n, err = pour(out, src, size)
	}
	if err = errors.Join(err, out.Close()); err != nil || b.has(sum, n) {
		return sum, n, errors.Join(err, os.Remove(out.Name()))
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.fresh[sum] = out.Name()
	return sum, n, nil
}

// pour hashes up to size bytes, and copies them to out unless that is nil. Blocks of zeros become holes.
func pour(out *os.File, src io.Reader, size int64) (sum digest, total int64, _ error) {
	h, block, hole := sha256.New(), make([]byte, min(size, blockSize)), false
	for total < size {
		n, err := io.ReadFull(src, block[:min(size-total, blockSize)])
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
			return sum, total, err
		}
		h.Write(block[:n])
		if hole = block[0] == 0 && bytes.Equal(block[:n-1], block[1:n]); out != nil && !hole {
			if _, err := out.WriteAt(block[:n], total); err != nil {
				return sum, total, err
			}
		}
		total += int64(n)
	}
	h.Sum(sum[:0])
	if out != nil && hole {
		return sum, total, out.Truncate(total)
	}
	return sum, total, nil
}

func (b *batch) putLists(entries listing) (names []string, _ error) {
	var list, path []byte
	for i := range entries {
		list, path = entries[i].append(list, false), append(path[:0], entries[i].path...)
		if crc32.ChecksumIEEE(path)%listSpan != 1 && i < len(entries)-1 {
			continue
		}
		sum := sha256.Sum256(list)
		if !b.has(sum, int64(len(list))) {
			if _, _, err := b.put(bytes.NewReader(list), int64(len(list))); err != nil {
				return nil, err
			}
		}
		names, list = append(names, hex.EncodeToString(sum[:])), list[:0]
	}
	return names, nil
}

func (b *batch) settle() error {
	var files, dirs []string
	for sum, file := range b.fresh {
		files, dirs = append(files, file), append(dirs, filepath.Dir(b.store.contentPath(sum)))
	}
	if len(files) == 0 {
		return nil
	}
	if err := b.sync(files); err != nil {
		return err
	}
	slices.Sort(dirs)
	dirs = slices.Compact(dirs)
	for _, dir := range dirs {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	for sum, file := range b.fresh {
		if err := os.Rename(file, b.store.contentPath(sum)); err != nil {
			return err
		}
	}
	return b.sync(append(dirs, b.store.dir+"/content", b.store.dir))
}

func (b *batch) sync(paths []string) (err error) {
	if len(paths) > maxSyncs {
		return syncAll(b.store.dir)
	}
	for _, path := range paths {
		err = errors.Join(err, syncPath(path))
	}
	return err
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func (s *Store) readList(to listing, name string) (_ listing, sum digest, _ error) {
	raw, err := hex.DecodeString(name)
	if err != nil || copy(sum[:], raw) != len(sum) {
		return nil, sum, errDamaged
	}
	data, err := os.ReadFile(s.contentPath(sum))
	if err != nil {
		return nil, sum, err
	} else if sha256.Sum256(data) != sum {
		return nil, sum, errDamaged
	}
	to, err = decode(to, data, false)
	return to, sum, err
}

func damaged(id int, err error) error {
	return msg.WithHint(fmt.Errorf("checkpoint %d cannot be read: %w", id, err), fmt.Sprint("use another, and run paddock checkpoint --remove ", id))
}

func (s *Store) load(id int) (r record, entries listing, err error) {
	if r, err = s.record(id); err != nil {
		return r, nil, err
	}
	for _, name := range r.Lists {
		if entries, _, err = s.readList(entries, name); err != nil {
			return r, nil, damaged(id, err)
		}
	}
	return r, entries, nil
}

// loadCache returns the files whose content is stored, with their stamps. A cache that is damaged is empty.
func (s *Store) loadCache() listing {
	data, _ := os.ReadFile(s.dir + cacheFile)
	if len(data) < 4 || binary.LittleEndian.Uint32(data) != crc32.ChecksumIEEE(data[4:]) {
		return nil
	}
	entries, _ := decode(make(listing, 0, len(data)/72), data[4:], true)
	return entries
}

func (s *Store) saveCache(entries listing) error {
	data := make([]byte, 4)
	for i := range entries {
		if e := &entries[i]; e.kind == Regular && e.stamp != (stamp{}) {
			data = e.append(data, true)
		}
	}
	binary.LittleEndian.PutUint32(data, crc32.ChecksumIEEE(data[4:]))
	return safefs.WriteCache(s.dir+cacheFile, data)
}

// Remove deletes a checkpoint, and the content that no other needs.
func (s *Store) Remove(ctx context.Context, c Checkpoint) error {
	unlock, err := s.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if err := os.Remove(s.recordPath(c.ID)); err != nil {
		return err
	} else if c.Mark {
		return s.collectSegments()
	}
	return s.collect()
}

func (s *Store) prune(all []record, collect bool) error {
	unnamed := map[string][]int{}
	for _, r := range all {
		if r.Name == "" && !r.Mark {
			unnamed[r.Reason] = append(unnamed[r.Reason], r.ID)
		}
	}
	for _, ids := range unnamed {
		if len(ids) <= pruneAt {
			continue
		}
		collect = true
		for _, id := range ids[:len(ids)-pruneTo] {
			if err := os.Remove(s.recordPath(id)); err != nil {
				return err
			}
		}
	}
	if !collect {
		return nil
	}
	return s.collect()
}

// collect removes the content that no record names.
func (s *Store) collect() error {
	all, err := s.records()
	if err != nil {
		return err
	}
	live, read := map[digest]bool{}, map[string]bool{}
	for _, r := range all {
		for _, name := range r.Lists {
			if read[name] {
				continue
			}
			entries, sum, err := s.readList(nil, name)
			if err != nil {
				return damaged(r.ID, err)
			}
			read[name], live[sum] = true, true
			for _, e := range entries {
				live[e.sum] = true
			}
		}
	}
	// Neither the cache nor a removed record may come back after a power cut, and name content that has gone.
	if s.saveCache(slices.DeleteFunc(s.loadCache(), func(e entry) bool { return !live[e.sum] })) == nil {
		err = syncPath(s.dir + cacheFile)
	} else if err = os.Remove(s.dir + cacheFile); errors.Is(err, fs.ErrNotExist) { // on a full disk, this is how room is made
		err = nil
	}
	if err = errors.Join(err, syncPath(s.dir), syncPath(s.dir+"/records")); err != nil {
		return err
	}
	files, err := fs.Glob(os.DirFS(s.dir+"/content"), "*/*")
	for _, file := range files {
		if raw, _ := hex.DecodeString(filepath.Dir(file) + filepath.Base(file)); len(raw) == sha256.Size && !live[digest(raw)] {
			err = errors.Join(err, os.Remove(s.dir+"/content/"+file))
		}
	}
	return err
}
