package index

import "encoding/binary"

// Encode returns the index as a single file without any cache extension. The entries must be sorted, and each hash must
// have HashSize bytes.
func (x *Index) Encode() []byte { return x.encode(nil) }

// EncodeWithTrees is like Encode, but adds a cache tree, which saves `git status` and `git commit` from walking every
// directory.
//
// The hashes of the trees are computed from the entries. Git assumes that it has every tree object in the cache, so a
// directory is recorded only if exists returns true for its raw hash. The HasTree method of the index that is being
// replaced is a cheap choice for exists.
func (x *Index) EncodeWithTrees(exists func(hash string) bool) []byte {
	builder := treeBuilder{hashSize: x.HashSize, exists: exists}
	root := builder.build(x.Entries, "", 0)
	return x.encode(root.appendTo(nil))
}

func (x *Index) encode(cacheTree []byte) []byte {
	version := 2
	sparse := x.Sparse
	size := headerSize + len(cacheTree) + len(x.ResolveUndo) + 3*8 + x.HashSize
	for i := range x.Entries {
		e := &x.Entries[i]
		if e.SkipWorktree || e.IntentToAdd {
			version = 3
		}
		sparse = sparse || e.Mode == ModeDir
		size += statSize + x.HashSize + 4 + len(e.Name) + 8
	}
	if x.Version == 4 {
		version = 4
	}

	out := append(make([]byte, 0, size), signature...)
	out = binary.BigEndian.AppendUint32(out, uint32(version))
	out = binary.BigEndian.AppendUint32(out, uint32(len(x.Entries)))
	last := ""
	for i := range x.Entries {
		entry := &x.Entries[i]
		start := len(out)
		out = entry.appendFixed(out)
		if version == 4 {
			out = appendCompressedName(out, last, entry.Name)
			last = entry.Name
			continue
		}
		out = append(out, entry.Name...)
		out = append(out, make([]byte, 8-(len(out)-start)%8)...)
	}
	if cacheTree != nil {
		out = appendExtension(out, "TREE", cacheTree)
	}
	if x.ResolveUndo != "" {
		out = appendExtension(out, "REUC", []byte(x.ResolveUndo))
	}
	if sparse {
		out = appendExtension(out, "sdir", nil)
	}
	return append(out, checksum(out, x.HashSize)...)
}

// appendFixed appends the fields of an entry that precede its name.
func (e *Entry) appendFixed(out []byte) []byte {
	st := &e.Stat
	for _, n := range [...]uint32{st.CtimeSec, st.CtimeNsec, st.MtimeSec, st.MtimeNsec, st.Dev, st.Ino, e.Mode, st.UID, st.GID, st.Size} {
		out = binary.BigEndian.AppendUint32(out, n)
	}
	out = append(out, e.Hash...)
	flags := uint16(e.Stage&3)<<stageShift | uint16(min(len(e.Name), nameSizeMask))
	var extended uint16
	if e.AssumeValid {
		flags |= flagAssumeValid
	}
	if e.SkipWorktree {
		extended |= flagSkipWorktree
	}
	if e.IntentToAdd {
		extended |= flagIntentToAdd
	}
	if extended == 0 {
		return binary.BigEndian.AppendUint16(out, flags)
	}
	out = binary.BigEndian.AppendUint16(out, flags|flagExtended)
	return binary.BigEndian.AppendUint16(out, extended)
}

// appendCompressedName appends a name in the format that nameDecoder reads. The count of bytes to drop never needs more
// than two bytes, since no name is longer than MaxName.
func appendCompressedName(out []byte, last, name string) []byte {
	common := 0
	for common < len(last) && common < len(name) && last[common] == name[common] {
		common++
	}
	drop := len(last) - common
	if drop >= 0x80 {
		out = append(out, 0x80|byte(drop>>7-1))
	}
	out = append(out, byte(drop&0x7f))
	return append(append(out, name[common:]...), 0)
}

func appendExtension(out []byte, name string, content []byte) []byte {
	out = binary.BigEndian.AppendUint32(append(out, name...), uint32(len(content)))
	return append(out, content...)
}
