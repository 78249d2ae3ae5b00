package wire

import (
	"bytes"
	"fmt"
	"hash/fnv"
	"strconv"
	"strings"
	"time"
)

const (
	// CallPrefix starts the publisher ID of a job whose result is waited for.
	CallPrefix = "call:"
	// maxCallSize bounds that ID, and callerSize is the length of the caller's part of it.
	maxCallSize, callerSize = 64, 16
)

// Call is what a job's publisher ID says about the client that waits for its result. It is written as
// "call:CALLER:N" or "call:CALLER:GROUP:TIMEOUT:N". A leader of level 1 reads only CALLER and N of either.
type Call struct {
	Caller string
	// Number counts the caller's calls from 1.
	Number int64
	// Group is the [GroupHash] of the one group that the job is for, or 0 if it is for all.
	Group uint64
	// Timeout is how long the caller waits from the time of publishing, or 0 if that is not known.
	Timeout time.Duration
}

// GroupHash stands for a group's name in a [Call], where that would not fit.
func GroupHash(name string) uint64 {
	h := fnv.New64a()
	h.Write([]byte(name))
	return max(h.Sum64(), 1)
}

// AppendID appends the publisher ID of the call's message.
func (c Call) AppendID(dst []byte) []byte {
	millis := c.Timeout.Milliseconds()
	if c.Timeout%time.Millisecond > 0 {
		millis++
	}
	return fmt.Appendf(dst, "%s%s:%x:%x:%d", CallPrefix, c.Caller, c.Group, millis, c.Number)
}

// IsCall reports whether a message's publisher ID is that of a call.
func IsCall(publisher []byte) bool {
	return len(publisher) <= maxCallSize && bytes.HasPrefix(publisher, []byte(CallPrefix))
}

// ParseCall decodes an ID for which [IsCall] is true. Any publisher may write one, so a malformed part is left zero.
func ParseCall(id string) (c Call) {
	rest := strings.TrimPrefix(id, CallPrefix)
	c.Caller = rest[:min(len(rest), callerSize)]
	parts := strings.Split(rest, ":")
	c.Number, _ = strconv.ParseInt(parts[len(parts)-1], 10, 64)
	if len(parts) == 4 {
		c.Group, _ = strconv.ParseUint(parts[1], 16, 64)
		millis, _ := strconv.ParseUint(parts[2], 16, 40) // Larger ones become the largest, which is 35 years.
		c.Timeout = time.Duration(millis) * time.Millisecond
	}
	return c
}
