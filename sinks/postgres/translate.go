package postgres

import (
	"slices"
	"strings"

	"github.com/walfeed/walfeed/sinks"
)

// translation rewrites a value's text for a type that has since had labels renamed, or fields added
// or dropped. It gives what the source itself would print for the stored value now.
type translation func(text string) string

// translator returns the translation from a shape's idea of a type to the target's, or nil if they agree.
func (r *registry) translator(typeText string, types []sinks.Type) translation {
	ref := parseType(typeText)
	var translate translation
	if def := ref.definition(types); def != nil {
		translate = r.definitionTranslator(def, types)
	} else if i := slices.IndexFunc(types, func(t sinks.Type) bool {
		return t.Multirange != "" && parseType(t.Multirange).name == ref.name
	}); i >= 0 {
		translate = r.definitionTranslator(&types[i], types)
	}
	if translate == nil || !strings.HasSuffix(ref.suffix, "[]") {
		return translate
	}
	return func(text string) string {
		bounds, elements, _ := strings.Cut(text, "{")
		return bounds + mapItems("{"+elements, "{},", func(item string) string {
			if item == "NULL" {
				return item
			}
			return quoteElement(translate(unquoteItem(item)))
		})
	}
}

func (r *registry) definitionTranslator(def *sinks.Type, types []sinks.Type) translation {
	now := def
	if record := r.types[def.OID]; record != nil && !record.Unmanaged {
		now = &record.Type
	}
	switch def.Kind {
	case sinks.TypeDomain:
		return r.translator(def.Of, types)
	case sinks.TypeEnum:
		return labelTranslator(renamedLabels(def, now))
	case sinks.TypeComposite:
		return r.fieldTranslator(def, now, types)
	case sinks.TypeRange:
		if translate := r.translator(def.Of, types); translate != nil {
			return func(text string) string { // a range or a multirange
				if text == "empty" {
					return text
				}
				return mapItems(text, "{}[](),", func(bound string) string { return quoteElement(translate(unquoteItem(bound))) })
			}
		}
	}
	return nil
}

func labelTranslator(pairs [][2]string) translation {
	if len(pairs) == 0 {
		return nil
	}
	return func(text string) string {
		for _, pair := range pairs {
			if pair[0] == text {
				return pair[1]
			}
		}
		return text
	}
}

func (r *registry) fieldTranslator(def, now *sinks.Type, types []sinks.Type) translation {
	differs := len(def.Fields) != len(now.Fields)
	places, inner := make([]int, len(now.Fields)), make([]translation, len(now.Fields))
	for i, field := range now.Fields {
		places[i] = slices.IndexFunc(def.Fields, func(f sinks.Column) bool { return f.Number == field.Number })
		if places[i] >= 0 {
			inner[i] = r.translator(def.Fields[places[i]].Type, types)
		}
		differs = differs || places[i] != i || inner[i] != nil
	}
	if !differs {
		return nil
	}
	return func(text string) string {
		var items []string
		for rest := text; len(rest) > 1; { // at the parenthesis or comma before a field
			end := 1 + itemEnd(rest[1:], ",)")
			items, rest = append(items, rest[1:end]), rest[end:]
		}
		fields := make([]string, len(places))
		for i, place := range places {
			if place < 0 || place >= len(items) {
				continue
			}
			if fields[i] = items[place]; fields[i] != "" && inner[i] != nil {
				fields[i] = quoteElement(inner[i](unquoteItem(fields[i])))
			}
		}
		return "(" + strings.Join(fields, ",") + ")"
	}
}

// mapItems replaces what stands between the punctuation of an array or a range.
func mapItems(text, punctuation string, replace func(item string) string) string {
	var out strings.Builder
	for text != "" {
		end := itemEnd(text, punctuation)
		if end == 0 {
			out.WriteByte(text[0])
			end = 1
		} else {
			out.WriteString(replace(text[:end]))
		}
		text = text[end:]
	}
	return out.String()
}

// itemEnd returns the place of the first punctuation outside quotes.
func itemEnd(text, punctuation string) int {
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case !quoted && strings.IndexByte(punctuation, c) >= 0:
			return i
		}
	}
	return len(text)
}

// Arrays escape a quote with a backslash, and records and ranges by doubling. All read the backslash.
var (
	itemUnescaper = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `""`, `"`)
	itemEscaper   = strings.NewReplacer(`\`, `\\`, `"`, `\"`)
)

func unquoteItem(item string) string {
	if len(item) < 2 || item[0] != '"' {
		return item
	}
	return itemUnescaper.Replace(item[1 : len(item)-1])
}

func quoteElement(text string) string { return `"` + itemEscaper.Replace(text) + `"` }
