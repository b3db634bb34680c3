package login

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/hex"
	"slices"
	"strings"

	"golang.org/x/crypto/scrypt"
)

// geminiKeyField is where paddock's own store keeps a key that was typed into Gemini CLI.
const geminiKeyField = "paddock_api_key"

// GeminiKey returns the API key in Gemini CLI's encrypted file, in the form that Add takes, or nil if it finds none. The
// file's key is derived from nothing but the names of the machine and of the user that wrote it.
func GeminiKey(content []byte, hostname, user string) []byte {
	services, _ := parseObject(decryptGemini(string(content), hostname+"-"+user+"-gemini-cli")) // Damaged content holds no key.
	entry, _ := parseObject([]byte(field[string](field[object](services, "gemini-cli-api-key"), "default-api-key")))
	doc := object{}
	setField(doc, geminiKeyField, field[string](field[object](entry, "token"), "accessToken"))
	if len(doc) == 0 {
		return nil
	}
	return doc.encode()
}

// decryptGemini opens NONCE:TAG:TEXT, which is AES-GCM in hexadecimal. It returns nil if that fails.
func decryptGemini(content, salt string) []byte {
	parts := strings.SplitN(strings.TrimSpace(content), ":", 3)
	if len(parts) != 3 {
		return nil
	}
	// A part that is not hexadecimal is cut short, and then fails the check of the tag.
	nonce, _ := hex.DecodeString(parts[0])
	tag, _ := hex.DecodeString(parts[1])
	text, _ := hex.DecodeString(parts[2])
	// The costs are Node's defaults. Neither call can fail with these sizes.
	key, _ := scrypt.Key([]byte("gemini-cli-oauth"), []byte(salt), 1<<14, 8, 1, 32)
	block, _ := aes.NewCipher(key)
	gcm, err := cipher.NewGCMWithNonceSize(block, len(nonce))
	if err != nil {
		return nil
	}
	plain, _ := gcm.Open(nil, nonce, slices.Concat(text, tag), nil)
	return plain
}
