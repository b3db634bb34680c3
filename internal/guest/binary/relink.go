package binary

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"slices"
)

// pageSize is the largest that a kernel for amd64 or arm64 uses.
const pageSize = 64 << 10

// relink returns the running program, given as content, with another loader and directories to search first.
//
// Both paths go in a longer copy of the string table, at the end of the file. No header can move, so the new
// ones take the places of two that only debuggers read: a note's, and DT_DEBUG.
func relink(content []byte, loader, libraries string) ([]byte, error) {
	program, err := elf.NewFile(bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	dynamic, table := segment(program, elf.PT_DYNAMIC), program.Section(".dynstr")
	if program.Class != elf.ELFCLASS64 || dynamic == nil || table == nil {
		return nil, errors.New("it has no 64-bit table of libraries")
	}
	order := program.ByteOrder
	var header elf.Header64
	segments, entries := make([]elf.Prog64, len(program.Progs)), make([]elf.Dyn64, dynamic.Filesz/16)
	names, err := table.Data()
	if err == nil {
		_, err = binary.Decode(content, order, &header)
	}
	if err == nil {
		_, err = binary.Decode(content[header.Phoff:], order, segments)
	}
	if err := errors.Join(err, binary.Read(dynamic.Open(), order, entries)); err != nil {
		return nil, err
	}

	loaderAt := uint64(len(names))
	librariesAt := loaderAt + uint64(len(loader)) + 1
	names = append(names, loader+"\x00"+libraries+"\x00"...)
	size := uint64(len(names))
	added := elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R), Off: wholePages(uint64(len(content))), Filesz: size, Memsz: size, Align: pageSize}
	for _, s := range segments {
		added.Vaddr = max(added.Vaddr, wholePages(s.Vaddr+s.Memsz))
	}
	for i := range segments {
		if s := &segments[i]; s.Type == uint32(elf.PT_INTERP) {
			s.Off, s.Vaddr, s.Filesz, s.Memsz = added.Off+loaderAt, added.Vaddr+loaderAt, librariesAt-loaderAt, librariesAt-loaderAt
		}
	}
	note := slices.IndexFunc(segments, func(s elf.Prog64) bool { return s.Type == uint32(elf.PT_NOTE) })
	if note < 0 || !slices.ContainsFunc(entries, func(e elf.Dyn64) bool { return e.Tag == int64(elf.DT_DEBUG) }) {
		return nil, errors.New("its headers have no room")
	}
	// Loaded segments must be in the order of their addresses.
	segments = append(slices.Delete(segments, note, note+1), added)
	for i := range entries {
		switch e := &entries[i]; elf.DynTag(e.Tag) {
		case elf.DT_STRTAB:
			e.Val = added.Vaddr
		case elf.DT_STRSZ:
			e.Val = size
		case elf.DT_DEBUG, elf.DT_RPATH, elf.DT_RUNPATH:
			// Unlike DT_RUNPATH, this holds for the libraries' own needs, and comes before LD_LIBRARY_PATH.
			*e = elf.Dyn64{Tag: int64(elf.DT_RPATH), Val: librariesAt}
		}
	}

	content = slices.Concat(content, make([]byte, added.Off-uint64(len(content))), names)
	if _, err := binary.Encode(content[header.Phoff:], order, segments); err != nil {
		return nil, err
	}
	_, err = binary.Encode(content[dynamic.Off:], order, entries)
	return content, err
}

func wholePages(size uint64) uint64 { return (size + pageSize - 1) &^ (pageSize - 1) }
