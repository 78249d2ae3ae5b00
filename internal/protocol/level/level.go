// Package level lets hosts of different versions share a cluster. A level is a number for what a
// version of RoQ understands, and a cluster's level is the one that all its hosts have reached.
// Nothing above the cluster's level is stored or sent, and nothing unknown is skipped.
package level

import (
	"reflect"
	"strconv"

	"github.com/roq-go/roq/bsonproto"
)

const (
	// First is the level of a host, a client or a cluster that reports none.
	First = 1
	// Current is the level of this version.
	Current = 2
)

// Of returns the level that a reported number stands for.
func Of(reported int) int { return max(reported, First) }

// Needed returns the lowest level that understands all of doc. A struct field that came with a later
// level has a tag such as `level:"2"`, which counts unless the field is zero.
func Needed(doc any) int { return needed(reflect.ValueOf(doc)) }

func needed(v reflect.Value) int {
	highest := First
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return needed(v.Elem())
	case reflect.Slice:
		for i := 0; i < v.Len() && v.Type().Elem().Kind() != reflect.Uint8; i++ {
			highest = max(highest, needed(v.Index(i)))
		}
	case reflect.Map:
		for _, element := range v.Seq2() {
			highest = max(highest, needed(element))
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() && !isEmpty(value) {
				tagged, _ := strconv.Atoi(field.Tag.Get("level")) // A field without the tag counts as 0.
				highest = max(highest, tagged, needed(value))
			}
		}
	}
	return highest
}

func isEmpty(v reflect.Value) bool {
	return v.IsZero() || (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.Len() == 0
}

// Admit refuses a host whose version is below its cluster's level.
func Admit(cluster, host int) error {
	if Of(host) >= cluster {
		return nil
	}
	return bsonproto.Failf(bsonproto.ReasonInvalid,
		"the cluster is at level %d, and this version of roqd has only level %d: upgrade it", cluster, Of(host))
}

// OfCommand returns the level that a public command came with.
func OfCommand(cmd bsonproto.Command) int {
	if cmd > bsonproto.CmdRemoveUser {
		return 2
	}
	return First
}
