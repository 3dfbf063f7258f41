-- A table's file is known by its tablespace too.
create or replace function noise(seed int, size int) returns text language sql immutable
  return (select left(string_agg(md5(seed || ':' || n), ''), size) from generate_series(0, size / 32) n);
set allow_in_place_tablespaces = on;
create tablespace annex location '';
create table crate (id int primary key, body text);
create table native (id int primary key, body text) tablespace annex;
insert into native values (1, noise(1, 5000));
begin;
insert into crate values (1, noise(2, 5000));
alter table crate set tablespace annex;
insert into crate values (2, noise(3, 5000));
commit;
begin;
alter table crate set tablespace pg_default;
rollback;
update crate set body = noise(4, 5000) where id = 1;
alter table all in tablespace annex set tablespace pg_default;
drop tablespace annex;
delete from crate;
update native set id = 2;
