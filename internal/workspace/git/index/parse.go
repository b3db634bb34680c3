package index

import (
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

var errTruncated = errors.New("the index is cut short")

// Parse parses an index of version 2, 3 or 4. The result does not refer to data.
//
// A split index is merged with its shared index. To read that, Parse calls shared with a hash in hex, and expects the
// content of the file "sharedindex.HASH". If shared is nil, a split index is an error.
func Parse(data []byte, hashSize int, shared func(hash string) ([]byte, error)) (*Index, error) {
	parsed, link, err := parseFile(data, hashSize)
	if err != nil {
		return nil, err
	}
	if link != "" {
		if err := parsed.joinShared(link, shared); err != nil {
			return nil, err
		}
	}
	if err := parsed.checkEntries(); err != nil {
		return nil, err
	}
	return parsed, nil
}

// parseFile parses a single file. link is the extension that refers to a shared index, or "" if there is none.
func parseFile(data []byte, hashSize int) (parsed *Index, link string, err error) {
	switch {
	case hashSize != sha1.Size && hashSize != sha256.Size:
		return nil, "", fmt.Errorf("git has no hash of %d bytes", hashSize)
	case len(data) > MaxSize:
		return nil, "", fmt.Errorf("the index is over %d MiB", MaxSize>>20)
	case len(data) < headerSize+hashSize:
		return nil, "", errTruncated
	case string(data[:len(signature)]) != signature:
		return nil, "", errors.New("the file is not a git index")
	}
	body := data[:len(data)-hashSize]
	trailer := string(data[len(data)-hashSize:])
	// With index.skipHash, git writes zeros in place of the checksum.
	if !isZero(trailer) && trailer != checksum(body, hashSize) {
		return nil, "", errors.New("the index has a wrong checksum")
	}
	// All names and hashes are substrings of this one copy, which saves allocations.
	src := string(body)
	parsed = &Index{HashSize: hashSize, Version: int(uint32At(src, 4))}
	if parsed.Version < 2 || parsed.Version > 4 {
		return nil, "", fmt.Errorf("the index has the unknown version %d", parsed.Version)
	}
	rest, err := parsed.parseEntries(src[headerSize:], int(uint32At(src, 8)))
	if err != nil {
		return nil, "", err
	}
	link, err = parsed.parseExtensions(rest)
	return parsed, link, err
}

// parseEntries parses count entries, and returns the data that follows them.
func (x *Index) parseEntries(src string, count int) (rest string, err error) {
	if count > len(src)/(statSize+x.HashSize+4) {
		return "", errTruncated
	}
	x.Entries = make([]Entry, count)
	var names nameDecoder
	for i := range x.Entries {
		entry := &x.Entries[i]
		size, nameSize, err := entry.parseFixed(src, x.HashSize)
		if err != nil {
			return "", err
		}
		if x.Version == 4 {
			entry.Name, src, err = names.next(src[size:])
		} else {
			entry.Name, src, err = cutPaddedName(src, size)
		}
		if err != nil {
			return "", err
		}
		// Git trusts the name length in the flags. If that were wrong, git would see different entries than this parser
		// does.
		if len(entry.Name) > MaxName || min(len(entry.Name), nameSizeMask) != nameSize {
			return "", errors.New("a name in the index has a wrong size")
		}
	}
	return src, nil
}

// parseFixed parses the fields that precede an entry's name. It returns their size, and the name length that the flags
// state.
func (e *Entry) parseFixed(src string, hashSize int) (size, nameSize int, err error) {
	size = statSize + hashSize + 2
	if len(src) < size+2 {
		return 0, 0, errTruncated
	}
	e.Stat = Stat{
		CtimeSec: uint32At(src, 0), CtimeNsec: uint32At(src, 4), MtimeSec: uint32At(src, 8), MtimeNsec: uint32At(src, 12),
		Dev: uint32At(src, 16), Ino: uint32At(src, 20), UID: uint32At(src, 28), GID: uint32At(src, 32), Size: uint32At(src, 36),
	}
	e.Mode = uint32At(src, 24)
	e.Hash = src[statSize : statSize+hashSize]
	flags := uint16At(src, size-2)
	e.AssumeValid = flags&flagAssumeValid != 0
	e.Stage = uint8(flags >> stageShift & 3)
	if flags&flagExtended != 0 {
		extended := uint16At(src, size)
		if extended&^(flagSkipWorktree|flagIntentToAdd) != 0 {
			return 0, 0, errors.New("an entry in the index has unknown flags")
		}
		e.SkipWorktree, e.IntentToAdd = extended&flagSkipWorktree != 0, extended&flagIntentToAdd != 0
		size += 2
	}
	return size, int(flags & nameSizeMask), nil
}

// cutPaddedName returns the name that starts at offset in an entry, and the data after the entry. NULs pad the entry to
// a multiple of 8 bytes.
func cutPaddedName(entry string, offset int) (name, rest string, err error) {
	name, _, _ = strings.Cut(entry[offset:], "\x00")
	size := (offset + len(name) + 8) &^ 7
	if size > len(entry) {
		return "", "", errTruncated
	}
	return name, entry[size:], nil
}

// A nameDecoder reads the prefix-compressed names of version 4. Each is stored as a number of bytes to drop from the
// end of the previous name, and a suffix to add.
type nameDecoder struct {
	last  string
	total int
	// chunk holds many names, which saves an allocation for each.
	chunk strings.Builder
}

func (d *nameDecoder) next(src string) (name, rest string, err error) {
	const chunkSize = 64 << 10
	drop := -1
	for more := true; more; src = src[1:] {
		if src == "" {
			return "", "", errTruncated
		}
		drop = (drop+1)<<7 | int(src[0]&0x7f)
		more = src[0]&0x80 != 0
		if drop > len(d.last) {
			return "", "", errors.New("a name in the index drops more than the last one had")
		}
	}
	suffix, rest, found := strings.Cut(src, "\x00")
	if !found {
		return "", "", errTruncated
	}
	prefix := d.last[:len(d.last)-drop]
	size := len(prefix) + len(suffix)
	d.total += size
	if d.total > MaxSize {
		return "", "", fmt.Errorf("the names in the index are over %d MiB", MaxSize>>20)
	}
	if d.chunk.Cap()-d.chunk.Len() < size {
		d.chunk.Reset()
		d.chunk.Grow(chunkSize)
	}
	d.chunk.WriteString(prefix)
	d.chunk.WriteString(suffix)
	d.last = d.chunk.String()[d.chunk.Len()-size:]
	return d.last, rest, nil
}

// parseExtensions keeps the extensions that this package understands, and returns the content of the "link" extension.
func (x *Index) parseExtensions(src string) (link string, err error) {
	for src != "" {
		if len(src) < 8 || int(uint32At(src, 4)) > len(src)-8 {
			return "", errTruncated
		}
		end := 8 + int(uint32At(src, 4))
		name, content := src[:4], src[8:end]
		src = src[end:]
		switch {
		case name == "link" && len(content) < x.HashSize:
			return "", errTruncated
		case name == "link":
			link = content
		case name == "sdir":
			x.Sparse = true
		case name == "TREE":
			x.cacheTree = content
		case name == "REUC":
			x.ResolveUndo = safeResolveUndo(content, x.HashSize)
		case name[0] < 'A' || name[0] > 'Z':
			// An extension is optional only if its name starts with a capital letter.
			return "", fmt.Errorf("the index needs the unknown extension %q", name)
		}
	}
	return link, nil
}

// safeResolveUndo returns the extension's content, or "" if a record is malformed or has an unsafe name.
func safeResolveUndo(content string, hashSize int) string {
	for rest := content; rest != ""; {
		// A record is a name, three modes, and a hash for each mode that is not 0.
		fields := strings.SplitN(rest, "\x00", 5)
		if len(fields) < 5 || !SafeName(fields[0]) {
			return ""
		}
		rest = fields[4]
		for _, field := range fields[1:4] {
			if field == "0" {
				continue
			}
			mode, err := strconv.ParseUint(field, 8, 32)
			if err != nil || !isFileMode(uint32(mode)) || len(rest) < hashSize {
				return ""
			}
			rest = rest[hashSize:]
		}
	}
	return content
}

// checkEntries checks that the entries have valid modes, are sorted, and do not lie inside a sparse directory.
func (x *Index) checkEntries() error {
	for i := range x.Entries {
		entry := &x.Entries[i]
		valid := isFileMode(entry.Mode)
		if strings.HasSuffix(entry.Name, "/") {
			valid = entry.Mode == ModeDir && x.Sparse && entry.SkipWorktree && entry.Stage == 0
		}
		if !valid || entry.Name == "" {
			return fmt.Errorf("the index has an invalid entry %q of mode %o", entry.Name, entry.Mode)
		}
		if i == 0 {
			continue
		}
		last := &x.Entries[i-1]
		badStages := last.Name == entry.Name && (last.Stage == 0 || last.Stage >= entry.Stage)
		if last.Name > entry.Name || badStages {
			return fmt.Errorf("the index is out of order at %q", entry.Name)
		}
		if last.Mode == ModeDir && strings.HasPrefix(entry.Name, last.Name) {
			return fmt.Errorf("the index has %q within a sparse directory", entry.Name)
		}
	}
	return nil
}

func isFileMode(mode uint32) bool {
	return mode == ModeFile || mode == ModeExecutable || mode == ModeSymlink || mode == ModeGitlink
}

func isZero(hash string) bool { return strings.Trim(hash, "\x00") == "" }

func uint16At(s string, i int) uint16 { return uint16(s[i])<<8 | uint16(s[i+1]) }

func uint32At(s string, i int) uint32 { return uint32(uint16At(s, i))<<16 | uint32(uint16At(s, i+2)) }
