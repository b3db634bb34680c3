package reftable

import (
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
)

// recordCost is the approximate memory overhead of a record, apart from its text.
const recordCost = 100

// A tableReader applies tables to a stack, oldest first. It reads each table from start to end, so it ignores index
// blocks.
type tableReader struct {
	stack *Stack
	// budget is the number of bytes of MaxSize that remain.
	budget int
}

// spend subtracts size from the budget, and fails once the budget is exhausted.
func (r *tableReader) spend(size int) error {
	r.budget -= size
	if r.budget < 0 {
		return fmt.Errorf("the refs and their logs take over %d MiB", MaxSize>>20)
	}
	return nil
}

func (r *tableReader) readTable(data []byte) error {
	if err := r.spend(len(data)); err != nil {
		return err
	}
	headerSize, err := r.readHeader(data)
	if err != nil {
		return err
	}
	rest := data[headerSize : len(data)-headerSize-footerExtra]
	counted := headerSize // The stated size of the first block includes the table's header.
	for ; len(rest) > 0; counted = 0 {
		if len(rest) < blockHeaderSize {
			return errMalformed
		}
		kind := rest[0]
		size := uint24(rest[1:]) - counted - blockHeaderSize
		rest = rest[blockHeaderSize:]
		var block []byte
		switch {
		case size < 0:
			err = errMalformed
		case kind == logBlock:
			block, rest, err = r.inflate(rest, size)
		case size <= len(rest) && (kind == refBlock || kind == indexBlock || kind == objectBlock):
			block, rest = rest[:size], rest[size:]
		default:
			err = errMalformed
		}
		if err == nil && (kind == refBlock || kind == logBlock) {
			err = r.readBlock(kind, block)
		}
		if err != nil {
			return err
		}
		rest = bytes.TrimLeft(rest, "\x00") // Blocks may be padded with NULs.
	}
	return nil
}

// readHeader checks the header against the footer, and returns its size.
func (r *tableReader) readHeader(data []byte) (int, error) {
	const v1Size, v2Size, lastIndexAt = 24, 28, 16
	if len(data) < 2*v1Size+footerExtra || string(data[:len(magic)]) != magic {
		return 0, errors.New("the file is not a reftable")
	}
	size, hashSize := v1Size, sha1.Size
	version := data[len(magic)]
	hashName := string(data[v1Size:v2Size])
	switch {
	case version == 1:
	case version == 2 && hashName == "sha1":
		size = v2Size
	case version == 2 && hashName == "s256":
		size, hashSize = v2Size, sha256.Size
	default:
		return 0, fmt.Errorf("the table has an unknown hash or version (%d)", version)
	}
	if hashSize != r.stack.hashSize {
		return 0, errors.New("the table has another hash than its repository")
	}
	if len(data) < 2*size+footerExtra {
		return 0, errMalformed
	}
	footer := data[len(data)-size-footerExtra : len(data)-4]
	crc := binary.BigEndian.Uint32(data[len(data)-4:])
	lastIndex := binary.BigEndian.Uint64(data[lastIndexAt:])
	if !bytes.HasPrefix(footer, data[:size]) || crc32.ChecksumIEEE(footer) != crc || lastIndex > maxUpdateIndex {
		return 0, errMalformed
	}
	r.stack.lastIndex = max(r.stack.lastIndex, lastIndex)
	return size, nil
}

// inflate decompresses a log block of the given size. rest is the data after the compressed stream, whose length is not
// stored.
func (r *tableReader) inflate(data []byte, size int) (block, rest []byte, err error) {
	if err := r.spend(max(size, blockSize)); err != nil {
		return nil, nil, err
	}
	src := bytes.NewReader(data)
	stream, err := zlib.NewReader(src)
	if err != nil {
		return nil, nil, errMalformed
	}
	block, err = io.ReadAll(io.LimitReader(stream, int64(size)+1))
	if err != nil || len(block) != size {
		return nil, nil, errMalformed
	}
	return block, data[len(data)-src.Len():], nil
}

// readBlock applies the records of a ref block or a log block. It skips the restart points at the block's end.
func (r *tableReader) readBlock(kind byte, block []byte) error {
	if len(block) < 2 {
		return errMalformed
	}
	end := len(block) - 2 - 3*int(binary.BigEndian.Uint16(block[len(block)-2:]))
	if end < 0 {
		return errMalformed
	}
	fields := &decoder{data: block[:end]}
	var key []byte
	for len(fields.data) > 0 {
		shared, sizeAndType := fields.varint(), fields.varint()
		if shared > uint64(len(key)) {
			return errMalformed
		}
		key = append(key[:shared], fields.bytes(sizeAndType>>3)...)
		if err := r.spend(len(key) + recordCost); err != nil {
			return err
		}
		read := r.readRef
		if kind == logBlock {
			read = r.readLog
		}
		if !read(fields, key, byte(sizeAndType&7)) || fields.failed {
			return errMalformed
		}
	}
	return nil
}

func (r *tableReader) readRef(fields *decoder, key []byte, recordType byte) (ok bool) {
	stack, name := r.stack, string(key)
	fields.varint() // The update index is skipped, since the order of the tables decides which record wins.
	delete(stack.Peeled, name)
	switch recordType {
	case deletionRecord:
		delete(stack.Refs, name)
	case hashRecord:
		stack.Refs[name] = fields.hash(stack.hashSize)
	case peeledRecord:
		stack.Refs[name] = fields.hash(stack.hashSize)
		stack.Peeled[name] = fields.hash(stack.hashSize)
	case symrefRecord:
		stack.Refs[name] = SymrefPrefix + fields.text()
	default:
		return false
	}
	return name != ""
}

// readLog reads a record whose key is a name, a NUL, and the complement of an update index.
func (r *tableReader) readLog(fields *decoder, key []byte, recordType byte) (ok bool) {
	end := len(key) - 9
	if end < 1 || key[end] != 0 {
		return false
	}
	stack := r.stack
	name := string(key[:end])
	index := ^binary.BigEndian.Uint64(key[end+1:])
	if recordType == deletionRecord {
		delete(stack.logs[name], index)
		return true
	}
	if stack.logs[name] == nil {
		stack.logs[name] = map[uint64]string{}
	}
	stack.logs[name][index] = fields.logLine(stack.hashSize)
	stack.lastIndex = max(stack.lastIndex, index)
	return recordType == logRecord && index <= maxUpdateIndex
}
