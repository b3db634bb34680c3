package binary

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"slices"
)

// pageSize is the largest page size that a kernel for amd64 or arm64 uses.
const pageSize = 64 << 10

// relink returns a copy of the ELF program in content that uses another dynamic loader, and searches the directories in
// libraries first.
//
// Both strings are added to a copy of the dynamic string table, which is appended to the file. The existing headers
// cannot move, so the two new ones replace two that only debuggers read: a PT_NOTE segment and the DT_DEBUG entry.
func relink(content []byte, loader, libraries string) ([]byte, error) {
	program, err := elf.NewFile(bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	dynamic, table := findSegment(program, elf.PT_DYNAMIC), program.Section(".dynstr")
	if program.Class != elf.ELFCLASS64 || dynamic == nil || table == nil {
		return nil, errors.New("it has no 64-bit table of libraries")
	}
	byteOrder := program.ByteOrder
	var header elf.Header64
	segments := make([]elf.Prog64, len(program.Progs))
	entries := make([]elf.Dyn64, dynamic.Filesz/16)
	names, err := table.Data()
	if err == nil {
		_, err = binary.Decode(content, byteOrder, &header)
	}
	if err == nil {
		_, err = binary.Decode(content[header.Phoff:], byteOrder, segments)
	}
	if err := errors.Join(err, binary.Read(dynamic.Open(), byteOrder, entries)); err != nil {
		return nil, err
	}

	loaderAt := uint64(len(names))
	librariesAt := loaderAt + uint64(len(loader)) + 1
	names = append(names, loader+"\x00"+libraries+"\x00"...)
	size := uint64(len(names))
	added := elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R), Off: roundUpToPage(uint64(len(content))), Filesz: size, Memsz: size, Align: pageSize}
	for _, s := range segments {
		added.Vaddr = max(added.Vaddr, roundUpToPage(s.Vaddr+s.Memsz))
	}
	for i := range segments {
		if s := &segments[i]; s.Type == uint32(elf.PT_INTERP) {
			loaderSize := librariesAt - loaderAt
			s.Off, s.Vaddr = added.Off+loaderAt, added.Vaddr+loaderAt
			s.Filesz, s.Memsz = loaderSize, loaderSize
		}
	}
	note := slices.IndexFunc(segments, func(s elf.Prog64) bool { return s.Type == uint32(elf.PT_NOTE) })
	if note < 0 || !slices.ContainsFunc(entries, func(e elf.Dyn64) bool { return e.Tag == int64(elf.DT_DEBUG) }) {
		return nil, errors.New("its headers have no room")
	}
	// Loadable segments must be sorted by address, so the new one goes last.
	segments = append(slices.Delete(segments, note, note+1), added)
	for i := range entries {
		entry := &entries[i]
		switch elf.DynTag(entry.Tag) {
		case elf.DT_STRTAB:
			entry.Val = added.Vaddr
		case elf.DT_STRSZ:
			entry.Val = size
		case elf.DT_DEBUG, elf.DT_RPATH, elf.DT_RUNPATH:
			// Unlike DT_RUNPATH, DT_RPATH also applies to the libraries' own dependencies, and takes precedence over
			// LD_LIBRARY_PATH.
			*entry = elf.Dyn64{Tag: int64(elf.DT_RPATH), Val: librariesAt}
		}
	}

	content = slices.Concat(content, make([]byte, added.Off-uint64(len(content))), names)
	if _, err := binary.Encode(content[header.Phoff:], byteOrder, segments); err != nil {
		return nil, err
	}
	_, err = binary.Encode(content[dynamic.Off:], byteOrder, entries)
	return content, err
}

func roundUpToPage(size uint64) uint64 { return (size + pageSize - 1) &^ (pageSize - 1) }
