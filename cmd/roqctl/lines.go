package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
)

const ioBufferSize = 256 << 10

// eachLine calls handle with every line, without its LF or CRLF. The slice is valid during the call.
// A line of more than limit bytes is an error, and is not read to its end.
func eachLine(r io.Reader, limit int, handle func(line []byte) error) error {
	in := bufio.NewReaderSize(r, ioBufferSize)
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
			return fmt.Errorf("line %d is longer than the message limit of %s (%d bytes): split it", number, humanBytes(int64(limit)), limit)
		}
		if err := handle(line); err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
		if atEnd {
			return nil
		}
	}
}

// interruptible returns a reader of r whose reads fail once ctx ends. A read of stdin cannot be
// cancelled, so the goroutine that is in one ends only with the process.
func interruptible(ctx context.Context, r io.Reader) io.ReadCloser {
	out, in := io.Pipe()
	stop := context.AfterFunc(ctx, func() { in.CloseWithError(context.Cause(ctx)) })
	go func() {
		defer stop()
		_, err := io.Copy(in, r)
		in.CloseWithError(err)
	}()
	return out
}
