package table

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"
)

func appendString(to []byte, text string) []byte {
	quoted, _ := json.Marshal(text) // A string always has an encoding.
	return append(to, quoted...)
}

// encodeRow returns SQLite's values of some columns as a JSON object.
func encodeRow(columns []column, values []any) ([]byte, error) {
	object := []byte{'{'}
	for i, c := range columns {
		if i > 0 {
			object = append(object, ',')
		}
		object = append(appendString(object, c.name), ':')
		switch value := values[i].(type) {
		case int64:
			object = strconv.AppendInt(object, value, 10)
		case float64:
			object = appendFloat(object, value)
		case []byte:
			object = appendString(object, base64.StdEncoding.EncodeToString(value))
		case string:
			switch {
			case !utf8.ValidString(value):
				return nil, fmt.Errorf("column %s has text that is not UTF-8", quote(c.name))
			case (c.kind == "json" || c.kind == "jsonb") && json.Valid([]byte(value)):
				object = append(object, value...)
			default:
				object = appendString(object, value)
			}
		case nil:
			object = append(object, "null"...)
		default:
			return nil, fmt.Errorf("column %s has a value of the unknown type %T", quote(c.name), value)
		}
	}
	return append(object, '}'), nil
}

// appendFloat writes an infinity as PostgreSQL does, since JSON has no such number. SQLite stores no NaN.
func appendFloat(to []byte, value float64) []byte {
	switch {
	case math.IsInf(value, 1):
		return appendString(to, "Infinity")
	case math.IsInf(value, -1):
		return appendString(to, "-Infinity")
	}
	number, _ := json.Marshal(value) // A finite number always has an encoding.
	return append(to, number...)
}
