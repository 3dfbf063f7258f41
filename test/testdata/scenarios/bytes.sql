-- Every byte and control character, and JSON that is kept exactly as it was written.
create table raw (id serial primary key, y bytea, c "char", t text, j json, b jsonb);
alter table raw replica identity full;
insert into raw (y, c) select set_byte('\x00', 0, n + 128), n::"char" from generate_series(-128, 127) n;
-- An escape at each place of an eight-byte word.
insert into raw (t) select repeat('.', place) || chr(code) || repeat('.', 17 - place)
  from generate_series(0, 17) place, unnest('{1,10,31,34,92,127,128,8232,65535,1114111}'::int[]) code;
insert into raw (j) values ('"\u0000"'), ('["\udc00"]'), (E'\t{"a" :1, "a": 1E+2}\r\n'), ('null');
insert into raw (b) values ('null'), ('[]'), ('{}'), ('-0.0'), ('1e-20'), ('"\u001f\\\"/\b"'), ('{"bb":[[],{}],"a":{"":[true,false]},"é":1}');
insert into raw (b) select jsonb_agg(case n % 3 when 0 then to_jsonb(n) else to_jsonb(repeat('s', n % 5)) end) from generate_series(1, 200) n;
insert into raw (b) values ((repeat('[', 300) || repeat(']', 300))::jsonb);
insert into raw (y, t) values ('', ''), (decode(repeat('00', 300000), 'hex'), repeat(E'\x01', 100000));
delete from raw where id > 430;
