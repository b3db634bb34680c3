package gitpush

import (
	"fmt"
	"slices"
)

// ResultType is the media type of a report.
const ResultType = "application/x-git-receive-pack-result"

// The channels of side-band-64k.
const (
	bandReport  = "\x01"
	bandMessage = "\x02"
)

// Refuse returns a report that declines each command with the reason at the same index. git shows message after
// "remote:". Refuse returns nil if the client did not ask for a report.
func (r *Request) Refuse(reasons []string, message string) []byte {
	if !r.hasCapability("report-status") && !r.hasCapability("report-status-v2") {
		return nil
	}
	report := appendPacket(nil, "unpack ok\n")
	for i, c := range r.Commands {
		report = appendPacket(report, "ng "+c.Ref+" "+reasons[i]+"\n")
	}
	report = append(report, flushPacket...)
	if !r.hasCapability("side-band-64k") {
		return report
	}
	banded := appendPacket(nil, bandMessage+message)
	for part := range slices.Chunk(report, maxPacket-sizeBytes-len(bandReport)) {
		banded = appendPacket(banded, bandReport+string(part))
	}
	return append(banded, flushPacket...)
}

// appendPacket appends data as one pkt-line, truncated if it is too long.
func appendPacket(b []byte, data string) []byte {
	data = data[:min(len(data), maxPacket-sizeBytes)]
	return fmt.Appendf(b, "%04x%s", len(data)+sizeBytes, data)
}
