// Package sshagent filters the ssh agent protocol, so that a sandbox can list the user's keys and sign with them, but
// cannot change or lock the agent. See [Filter].
package sshagent

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
)

const (
	// maxMessage is OpenSSH's own limit.
	maxMessage = 256 << 10
	sizeBytes  = 4

	// A message starts with its type.
	typeListKeys = 11
	typeSign     = 13
	// sessionBind starts an extension message (type 27) with which ssh tells the agent which host it has connected to.
	sessionBind  = "\x1b\x00\x00\x00\x18session-bind@openssh.com"
	failureReply = "\x00\x00\x00\x01\x05"
)

var errSize = errors.New("an agent message is empty or too long")

// Filter forwards a client's requests to the agent, one at a time, until either side fails or the client disconnects.
// It allows only listing keys, signing and session-bind. For any other request it calls refused, and replies with a
// failure. It calls signing before it forwards a request for a signature.
func Filter(client, agent io.ReadWriter, signing, refused func()) error {
	for {
		request, err := readMessage(client)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if request[sizeBytes] == typeSign {
			signing()
		}
		reply := []byte(failureReply)
		if !isPermitted(request[sizeBytes:]) {
			refused()
		} else if reply, err = roundTrip(agent, request); err != nil {
			return err
		}
		if _, err := client.Write(reply); err != nil {
			return err
		}
	}
}

func isPermitted(body []byte) bool {
	return body[0] == typeListKeys || body[0] == typeSign || bytes.HasPrefix(body, []byte(sessionBind))
}

func roundTrip(agent io.ReadWriter, request []byte) ([]byte, error) {
	if _, err := agent.Write(request); err != nil {
		return nil, err
	}
	return readMessage(agent)
}

// readMessage returns one message, including its length prefix.
func readMessage(r io.Reader) ([]byte, error) {
	head := make([]byte, sizeBytes)
	if _, err := io.ReadFull(r, head); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(head)
	if size == 0 || size > maxMessage {
		return nil, errSize
	}
	message := make([]byte, sizeBytes+size)
	copy(message, head)
	_, err := io.ReadFull(r, message[sizeBytes:])
	return message, err
}
