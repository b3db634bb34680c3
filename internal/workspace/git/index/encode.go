package index

import "encoding/binary"

// Encode returns the index as one file with no cache in it. The entries must be sorted, and their hashes of HashSize.
func (x *Index) Encode() []byte { return x.encode(nil) }

// EncodeWithTrees is Encode with a cache tree, which spares `git status` and `git commit` a walk of every directory.
//
// The tree's hashes are computed from the entries. Git takes each for an object that it has, so a directory is only
// recorded if exists reports its raw hash. The HasTree of the index that is being replaced is a cheap such function.
func (x *Index) EncodeWithTrees(exists func(hash string) bool) []byte {
	builder := treeBuilder{hashSize: x.HashSize, exists: exists}
	root := builder.build(x.Entries, "", 0)
	return x.encode(root.appendTo(nil))
}

func (x *Index) encode(cacheTree []byte) []byte {
	version, sparse := 2, x.Sparse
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
		e, start := &x.Entries[i], len(out)
		out = e.appendFixed(out)
		if version == 4 {
			out, last = appendCompressedName(out, last, e.Name), e.Name
			continue
		}
		out = append(out, e.Name...)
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

func (e *Entry) appendFixed(out []byte) []byte {
	st := &e.Stat
	for _, n := range [...]uint32{st.CtimeSec, st.CtimeNsec, st.MtimeSec, st.MtimeNsec, st.Dev, st.Ino, e.Mode, st.UID, st.GID, st.Size} {
		out = binary.BigEndian.AppendUint32(out, n)
	}
	out = append(out, e.Hash...)
	flags, extended := uint16(e.Stage&3)<<stageShift|uint16(min(len(e.Name), nameSizeMask)), uint16(0)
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

// appendCompressedName writes what a nameDecoder reads. Two bytes can count up to more than MaxName.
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
