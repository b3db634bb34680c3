package reftable

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"fmt"
	"hash/crc32"
)

const (
	// blockSize is git's default block size. Git could not compact a table that had a larger record.
	blockSize = 4096
	// logBlockSize leaves room for compression to enlarge a block, since git reads only blockSize bytes of it.
	logBlockSize    = blockSize - 64
	restartInterval = 16
)

// A record is a key and its encoded value.
type record struct {
	key        string
	recordType byte
	value      []byte
}

// writeTable encodes sorted records as a table. It writes no index blocks, which are optional when the ref blocks are
// padded.
func writeTable(hashSize int, firstIndex, lastIndex uint64, refs, logs []record) ([]byte, error) {
	header := appendHeader(nil, hashSize, firstIndex, lastIndex)
	table := bytes.NewBuffer(bytes.Clone(header))
	// The size of the first block includes the table's header.
	counted := len(header)
	for ; len(refs) > 0; counted = 0 {
		block, rest, err := fillBlock(refBlock, refs, counted, blockSize)
		if err != nil {
			return nil, err
		}
		table.Write(block)
		refs = rest
		if len(refs) > 0 {
			table.Write(make([]byte, blockSize-counted-len(block)))
		}
	}
	logOffset := 0
	if len(logs) > 0 {
		logOffset = table.Len() - counted
	}
	compressor := zlib.NewWriter(table)
	for ; len(logs) > 0; counted = 0 {
		block, rest, err := fillBlock(logBlock, logs, counted, logBlockSize)
		if err != nil {
			return nil, err
		}
		table.Write(block[:blockHeaderSize])
		compressor.Reset(table)
		if _, err := compressor.Write(block[blockHeaderSize:]); err != nil {
			return nil, err
		}
		if err := compressor.Close(); err != nil {
			return nil, err
		}
		logs = rest
	}

	// The footer has the offsets of the ref index, the object blocks, the object index, the log blocks and the log
	// index.
	footer := header
	for _, offset := range []int{0, 0, 0, logOffset, 0} {
		footer = binary.BigEndian.AppendUint64(footer, uint64(offset))
	}
	table.Write(binary.BigEndian.AppendUint32(footer, crc32.ChecksumIEEE(footer)))
	return table.Bytes(), nil
}

// fillBlock encodes as many records as fit in a block of limit bytes, and returns the remaining records. counted is the
// number of those bytes that the table's header already uses.
func fillBlock(kind byte, records []record, counted, limit int) (block []byte, rest []record, err error) {
	var body, restarts []byte
	last, count := "", 0
	for _, next := range records {
		bodySize, restartsSize := len(body), len(restarts)
		if count%restartInterval == 0 {
			last = ""
			restarts = appendUint24(restarts, counted+blockHeaderSize+len(body))
		}
		shared := 0
		for shared < len(last) && shared < len(next.key) && last[shared] == next.key[shared] {
			shared++
		}
		body = appendVarint(body, uint64(shared))
		body = appendVarint(body, uint64(len(next.key)-shared)<<3|uint64(next.recordType))
		body = append(append(body, next.key[shared:]...), next.value...)
		if counted+blockHeaderSize+len(body)+len(restarts)+2 > limit {
			body, restarts = body[:bodySize], restarts[:restartsSize]
			break
		}
		last = next.key
		count++
	}
	if count == 0 {
		return nil, nil, fmt.Errorf("the record of %.200q is too large for a reftable", records[0].key)
	}
	block = appendUint24([]byte{kind}, counted+blockHeaderSize+len(body)+len(restarts)+2)
	block = append(append(block, body...), restarts...)
	return binary.BigEndian.AppendUint16(block, uint16(len(restarts)/3)), records[count:], nil
}
