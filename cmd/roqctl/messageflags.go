package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
	"github.com/roq-go/roq/internal/message"
)

// messageFlags holds what pub and call are told about their message.
type messageFlags struct {
	message client.Outgoing
	headers []string
	file    string
}

func (f *messageFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP(&f.headers, "header", "H", nil, "add a header, as `NAME=VALUE`; may be repeated")
	cmd.Flags().Func("file", "send the whole file at this `path` as one message, byte for byte; - is stdin", nonEmpty(&f.file))
	cobra.CheckErr(cmd.MarkFlagFilename("file"))
}

// nonEmpty sets a flag for which an empty text, as from a shell variable that is not set, must not pass
// for no flag at all.
func nonEmpty(value *string) func(string) error {
	return func(text string) error {
		if text == "" {
			return errors.New("it cannot be empty")
		}
		*value = text
		return nil
	}
}

// check reads the headers. The arguments are QUEUE, KEY and MESSAGE, as far as they are given.
func (f *messageFlags) check(args []string) error {
	if f.file != "" && len(args) > 2 {
		return errors.New("give MESSAGE or --file, and not both")
	}
	if len(f.headers) == 0 {
		return nil
	}
	f.message.Headers = client.Headers{}
	for _, header := range f.headers {
		name, value, ok := strings.Cut(header, "=")
		if !ok {
			return fmt.Errorf("--header %.100q: write NAME=VALUE", header)
		}
		if err := notation.AddHeader(f.message.Headers, name, value); err != nil {
			return fmt.Errorf("--header: %w", err)
		}
	}
	if err := f.message.Headers.Check(); err != nil {
		return fmt.Errorf("--header: %w", err)
	}
	return nil
}

// readPayload returns the whole of a file, or of stdin if path is "-". It stops reading past the limit.
func (a *app) readPayload(ctx context.Context, path string, limit int) ([]byte, error) {
	source, name := a.stdin, "stdin"
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, fmt.Errorf("--file: %w", err)
		}
		defer file.Close()
		source, name = file, path
	}
	if isTerminal(source) {
		a.notef("Type the message, and end it with Ctrl-D.")
	}
	in := interruptible(ctx, io.LimitReader(source, int64(limit)+1))
	defer in.Close()
	payload, err := io.ReadAll(in)
	switch {
	case err != nil:
		return nil, fmt.Errorf("--file: %w", err)
	case len(payload) > limit:
		return nil, fmt.Errorf("%s is larger than the message limit of %s (%d bytes), so nothing was sent: split it, or raise roqd's --max-message",
			name, humanBytes(int64(limit)), limit)
	}
	return payload, nil
}

// addMatchFlag gives cmd a --match, which takes patterns of keys.
func addMatchFlag(cmd *cobra.Command, patterns *[]string) {
	cmd.Flags().StringArrayVar(patterns, "match", nil,
		"take the keys that match this `pattern` of dot-separated parts: * is one part, and a final > the rest; may be repeated")
}

func looksLikePattern(prefix string) bool {
	return strings.HasSuffix(prefix, "*") || slices.ContainsFunc(strings.Split(prefix, "."), func(part string) bool { return part == "*" || part == ">" })
}

// warnOfWildcards says that a prefix which looks like a pattern is literal.
func (a *app) warnOfWildcards(prefixes []string) {
	for _, prefix := range prefixes {
		if looksLikePattern(prefix) {
			a.notef("warning: the prefix %q is taken letter for letter: for wildcards, use --match", prefix)
		}
	}
}

func checkMatchFlag(patterns []string) error {
	if err := message.CheckPatterns(patterns); err != nil {
		return fmt.Errorf("--match: %w", err)
	}
	return nil
}
