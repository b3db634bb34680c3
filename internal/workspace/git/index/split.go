package index

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math/bits"
)

var errBadSplit = errors.New("the split index does not fit its shared index")

// joinShared merges the entries of a split index with those of its shared index. link holds the hash of the shared
// index and two bitmaps. The first marks the shared entries that are deleted, and the second those that are replaced.
func (x *Index) joinShared(link string, shared func(hash string) ([]byte, error)) error {
	hash, bitmaps := link[:x.HashSize], link[x.HashSize:]
	if isZero(hash) {
		return nil
	}
	base, err := readShared(hash, shared)
	if err != nil {
		return err
	}
	deleted, replaced := make([]bool, len(base)), make([]bool, len(base))
	if bitmaps != "" {
		for _, marks := range [][]bool{deleted, replaced} {
			bitmaps, err = cutBitmap(bitmaps, marks)
			if err != nil {
				return err
			}
		}
	}

	// The replacements come first, and have no names. The entries after them are new.
	added := x.Entries
	for i := range base {
		if !replaced[i] {
			continue
		}
		if len(added) == 0 || added[0].Name != "" {
			return errBadSplit
		}
		added[0].Name = base[i].Name
		base[i] = added[0]
		added = added[1:]
	}
	x.Entries = make([]Entry, 0, len(base)+len(added))
	for i, e := range base {
		for len(added) > 0 && Compare(added[0], e) < 0 {
			x.Entries = append(x.Entries, added[0])
			added = added[1:]
		}
		superseded := len(added) > 0 && Compare(added[0], e) == 0
		if !deleted[i] && !superseded {
			x.Entries = append(x.Entries, e)
		}
	}
	x.Entries = append(x.Entries, added...)
	return nil
}

// readShared returns the entries of the shared index that has this raw hash. A shared index must not itself be split.
func readShared(hash string, shared func(hash string) ([]byte, error)) ([]Entry, error) {
	if shared == nil {
		return nil, errors.New("the index is split")
	}
	data, err := shared(hex.EncodeToString([]byte(hash)))
	if err != nil {
		return nil, fmt.Errorf("reading the shared index: %w", err)
	}
	base, link, err := parseFile(data, len(hash))
	if err != nil {
		return nil, fmt.Errorf("reading the shared index: %w", err)
	}
	if link != "" || string(data[len(data)-len(hash):]) != hash {
		return nil, errBadSplit
	}
	return base.Entries, nil
}

// cutBitmap decodes an EWAH bitmap into marks, and returns the data that follows the bitmap.
//
// A bitmap consists of a count of bits, a count of 64-bit words, the words, and 4 more bytes. The words come in groups.
// The first word of a group describes a run of words that are all ones or all zeros, and gives the number of literal
// words that follow it.
func cutBitmap(src string, marks []bool) (rest string, err error) {
	if len(src) < 12 || int(uint32At(src, 4)) > (len(src)-12)/8 {
		return "", errTruncated
	}
	end := 8 + 8*int(uint32At(src, 4))
	position, literals := 0, 0
	for at := 8; at < end; at += 8 {
		word := uint64(uint32At(src, at))<<32 | uint64(uint32At(src, at+4))
		if literals > 0 {
			if word != 0 && position+bits.Len64(word) > len(marks) {
				return "", errBadSplit
			}
			for ; word != 0; word &= word - 1 {
				marks[position+bits.TrailingZeros64(word)] = true
			}
			position += 64
			literals--
			continue
		}
		// Bit 0 is the value of the run, the next 32 bits are its length in words, and the rest count the literal words.
		run := 64 * int(uint32(word>>1))
		ones := word&1 != 0
		literals = int(word >> 33)
		if run > 0 && position+run > len(marks) {
			return "", errBadSplit
		}
		for i := 0; ones && i < run; i++ {
			marks[position+i] = true
		}
		position += run
	}
	return src[end+4:], nil
}
