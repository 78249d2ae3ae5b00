// Command relay copies one publisher's bytes to every subscriber, and parses nothing. It is what a
// broker would cost if routing were free. It ends when the publisher hangs up.
package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
)

const bufferSize = 1 << 20

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "relay:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 3 {
		return errors.New("usage: relay FRONT BACK SUBSCRIBERS")
	}
	count, err := strconv.Atoi(args[2])
	if err != nil {
		return err
	}
	front, err := net.Listen("tcp", args[0])
	if err != nil {
		return err
	}
	back, err := net.Listen("tcp", args[1])
	if err != nil {
		return err
	}
	var subscribers []io.Writer
	for range count {
		subscriber, err := back.Accept()
		if err != nil {
			return err
		}
		subscribers = append(subscribers, subscriber)
	}
	publisher, err := front.Accept()
	if err != nil {
		return err
	}
	// The wrapper hides the socket's WriteTo, so that the bytes pass through this buffer.
	_, err = io.CopyBuffer(io.MultiWriter(subscribers...), struct{ io.Reader }{publisher}, make([]byte, bufferSize))
	return err
}
