package sshagent

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"net"
	"strings"
)

const (
	listKeysRequest = "\x00\x00\x00\x01\x0b"
	typeKeyList     = 12
	// privateKeyMagic starts a private key in OpenSSH's own format.
	privateKeyMagic = "openssh-key-v1\x00"
)

// ListKeys returns the public keys that the agent at socket holds, in the form that [PublicKey] returns.
func ListKeys(ctx context.Context, socket string) ([]string, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	reply, err := roundTrip(conn, []byte(listKeysRequest))
	if err != nil {
		return nil, err
	}
	// The type is followed by a count, and then by each key and its comment.
	const firstKey = sizeBytes + 1 + sizeBytes
	if len(reply) < firstKey || reply[sizeBytes] != typeKeyList {
		return nil, errors.New("the agent does not list its keys")
	}
	var keys []string
	for rest := reply[firstKey:]; len(rest) > 0; {
		var blob []byte
		blob, rest = cutString(rest)
		_, rest = cutString(rest)
		keys = append(keys, formatKey(blob))
	}
	return keys, nil
}

// PublicKey returns the first public key in text as "TYPE BASE64", or "" if there is none. The text may also be a private
// key in OpenSSH's format, which starts with its public half even if the rest is encrypted.
func PublicKey(text string) string {
	if block, _ := pem.Decode([]byte(text)); block != nil {
		return publicHalf(block.Bytes)
	}
	words := strings.Fields(text)
	for i := 1; i < len(words); i++ {
		key := words[i-1] + " " + words[i]
		blob, err := base64.StdEncoding.DecodeString(words[i])
		if err == nil && formatKey(blob) == key {
			return key
		}
	}
	return ""
}

// publicHalf returns the public key at the start of a private key, or "" if that is not in OpenSSH's format.
func publicHalf(private []byte) string {
	if !strings.HasPrefix(string(private), privateKeyMagic) {
		return ""
	}
	// The cipher, the key derivation, its options and the number of keys come first.
	rest := private[len(privateKeyMagic):]
	for range 3 {
		_, rest = cutString(rest)
	}
	blob, _ := cutString(rest[min(sizeBytes, len(rest)):])
	return formatKey(blob)
}

// formatKey writes a public key as ssh does in its files. The key's bytes start with its type.
func formatKey(blob []byte) string {
	kind, _ := cutString(blob)
	isOdd := func(r rune) bool { return r <= ' ' || r > '~' }
	if len(kind) == 0 || strings.ContainsFunc(string(kind), isOdd) {
		return ""
	}
	return string(kind) + " " + base64.StdEncoding.EncodeToString(blob)
}

// cutString splits off a string that starts with its length. It returns nothing if data is too short.
func cutString(data []byte) (value, rest []byte) {
	if len(data) < sizeBytes {
		return nil, nil
	}
	size, rest := binary.BigEndian.Uint32(data), data[sizeBytes:]
	if int64(size) > int64(len(rest)) {
		return nil, nil
	}
	return rest[:size], rest[size:]
}
