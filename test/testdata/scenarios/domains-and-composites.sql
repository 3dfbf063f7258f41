-- Quoting nests, and a stored composite is read with the fields that its type has now.
create type tone as enum ('(low)', 'say "hi"', '');
create domain score as int check (value >= 0);
create domain top_score as score;
create domain yes_no as bool;
create domain ratio as float8;
create domain lines as text[];
create domain frame as box;
create domain toned as tone;
create type note as (pitch top_score, tone tone, lyric text);
create type bar as (first note, rest note[], frame frame);
create domain good_bar as bar;
create table author (id int primary key, name text);
create table song (id top_score primary key, live yes_no, speed ratio, verses lines[], tone toned, bar good_bar, frames frame[], by author);
alter table song replica identity full;
insert into song values
  (1, true, 'NaN', array['{"a b",""}'::lines, null::lines], '', row(row(1, 'say "hi"', E'\\ ,\n'), array[row(null, '', ''), null]::note[], '(1,1),(0,0)'),
    array['(2,2),(1,1)', null]::frame[], row(1, repeat('long ', 2000))),
  (2, null, 1e100, '{}', '(low)', row(row(null, null, null), '{}', null), '{}', row(null, null));
alter type note add attribute held interval;
alter table author drop name, add born date;
update song set live = false;
insert into song (id, bar, by) values (3, row(row(3, '(low)', 'la', '2 s'), null, null), row(3, '1900-01-01'));
alter type note drop attribute tone;
alter type note rename attribute lyric to syllable;
delete from song;
create type hollow as ();
alter table song add hollow hollow;
insert into song (id, hollow) values (4, row());
