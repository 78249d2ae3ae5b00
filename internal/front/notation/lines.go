package notation

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/roq-go/roq/client"
)

const lineBuffer = 256 << 10

// EachMessage calls handle with what [ParseMessage] reads from each line that is not blank, until that or handle fails.
// The text may begin with a byte order mark.
func EachMessage(r io.Reader, maxPayload int, defaults client.Outgoing, zone *time.Location, handle func(client.Outgoing) error) (skippedBlank bool, err error) {
	text := transform.NewReader(r, unicode.BOMOverride(transform.Nop))
	err = EachLine(text, MaxJSON(maxPayload), "the JSON limit", func(line []byte) error {
		if len(bytes.TrimSpace(line)) == 0 {
			skippedBlank = true
			return nil
		}
		message, err := ParseMessage(line, defaults, zone)
		if err != nil {
			return err
		}
		return handle(message)
	})
	return skippedBlank, err
}

// EachLine calls handle with every line, without its LF or CRLF. The slice is valid during the call.
// A line of more than limit bytes is an error, and is not read to its end.
func EachLine(r io.Reader, limit int, limitName string, handle func(line []byte) error) error {
	in := bufio.NewReaderSize(r, lineBuffer)
	var long []byte // This gathers a line that is larger than the buffer.
	for number := 1; ; number++ {
		line, err := in.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			long = append(long[:0], line...)
			for errors.Is(err, bufio.ErrBufferFull) && len(long) <= limit+len("\r") {
				line, err = in.ReadSlice('\n')
				long = append(long, line...)
			}
			line = long
		}
		atEnd := errors.Is(err, io.EOF)
		switch {
		case err == nil:
			line = bytes.TrimSuffix(line[:len(line)-1], []byte("\r"))
		case atEnd && len(line) == 0:
			return nil
		case !atEnd && !errors.Is(err, bufio.ErrBufferFull):
			return fmt.Errorf("cannot read line %d: %w", number, err)
		}
		if len(line) > limit {
			return fmt.Errorf("line %d is longer than %s of %s (%d bytes): split it", number, limitName, humanize.IBytes(uint64(limit)), limit)
		}
		if err := handle(line); err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
		if atEnd {
			return nil
		}
	}
}
