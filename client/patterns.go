package client

import "github.com/roq-go/roq/internal/message"

// CheckPattern says what is wrong with a pattern, or returns nil. A pattern matches a whole key by its
// dot-separated parts: "*" stands for one part, and a final ">" for one or more. So "eu.*.paid" matches
// "eu.17.paid", and "eu.>" matches that and "eu.17", but not "eu".
//
// A pattern has at most 256 bytes and 32 parts. A subscriber may have 256 patterns, and a group 64.
func CheckPattern(pattern string) error { return message.CheckPatterns([]string{pattern}) }
