-- Bounds, dimensions, null bitmaps, alignment and quoting.
create table list (id serial primary key, i int[], t text[], s int2[], f float8[], b bool[], x box[], y bytea[], z timetz[], n name[], c "char"[], m macaddr[]);
insert into list (i) values ('{}'), ('{null}'), ('[0:0]={1}'), ('[-2:-1][3:4]={{1,null},{null,4}}'), ('{{{{{{1,2}}}}}}'),
  ('[-2147483648:-2147483647]={0,0}');
insert into list (i) select array(select nullif(n % 5, 0) from generate_series(1, size) n) from unnest('{7,8,9,63,64,65,5000}'::int[]) size;
insert into list (t) select array[chr(n), 'a' || chr(n)] from generate_series(1, 170) n;
insert into list (t) values (array['', 'null', 'NuLl', null, 'nulls', repeat('w', 126), repeat('w', 127), '🙂']);
insert into list (s, f, b, x, y, z, n, c, m) values ('{1,null,-1}', '{null,-0,NaN,1e308}', '{{t},{null}}', '{(1,1),(0,0);null;(3,3),(2,2)}',
  array['', '\x5c22', null]::bytea[], '{00:00+01,null,12:00:01.1-02:03}', '{"",x}', array['a', ' ', '']::"char"[], '{01:02:03:04:05:06,ff:ff:ff:ff:ff:ff}');
update list set i[3] = 3 where id = 3;
update list set i = i[:][4:4] where id = 4;
